//! Kubernetes quantities, held exactly.

use std::{fmt, iter::Sum, ops, str::FromStr};

use serde_json::Value;

const NANOS: i128 = 1_000_000_000;

/// A count of billionths, which is the precision that Kubernetes keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Quantity(i128);

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a quantity")]
pub struct NotAQuantity(String);

impl Quantity {
    pub const ZERO: Self = Self(0);

    pub fn whole(units: i64) -> Self {
        Self(i128::from(units) * NANOS)
    }

    /// Reads a JSON string or number.
    pub fn of(value: &Value) -> Option<Self> {
        match value {
            Value::String(text) => text.parse().ok(),
            Value::Number(number) => number.to_string().parse().ok(),
            _ => None,
        }
    }

    /// For drawing, and for ratios.
    pub fn roughly(self) -> f64 {
        self.0 as f64 / NANOS as f64
    }

    pub fn times(self, factor: Self) -> Self {
        let (units, rest) = (self.0 / NANOS, self.0 % NANOS);
        Self(units.saturating_mul(factor.0).saturating_add(rest.saturating_mul(factor.0) / NANOS))
    }

    /// How many whole parts of this size it holds.
    pub fn parts_of(self, size: Self) -> i64 {
        self.0.max(0).checked_div(size.0).and_then(|it| it.try_into().ok()).unwrap_or(i64::MAX)
    }

    /// To the next whole unit.
    pub fn rounded_up(self) -> Self {
        Self(self.0.saturating_add(NANOS - 1).div_euclid(NANOS) * NANOS)
    }

    /// The share that `count` of `total` equal parts make.
    pub fn scaled(self, count: i64, total: i64) -> Self {
        Self(self.0.saturating_mul(count.into()) / i128::from(total.max(1)))
    }
}

/// The powers of two and of ten that a suffix stands for.
fn suffix_powers(suffix: &str) -> Option<(u32, i32)> {
    if let Some(index) = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|s| *s == suffix) {
        return Some((10 * (index as u32 + 1), 0));
    }
    let decimal = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    match decimal.iter().position(|s| *s == suffix) {
        Some(index) => Some((0, 3 * index as i32 - 9)),
        None => Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?)),
    }
}

fn nanos(unsigned: &str) -> Option<u128> {
    let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len());
    let (number, suffix) = unsigned.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 =
        if fraction.is_empty() { whole.parse() } else { [whole, fraction].concat().parse() }
            .ok()?;
    let (twos, tens) = suffix_powers(suffix)?;
    let tens = tens.checked_add(9)?.checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let digits = digits.checked_mul(1 << twos)?;
    let nanos = match 10u128.checked_pow(tens.unsigned_abs()) {
        Some(scale) if tens >= 0 => digits.checked_mul(scale)?,
        Some(scale) => digits.div_ceil(scale),
        None if tens < 0 => digits.min(1),
        None => return None,
    };
    // Kubernetes caps a quantity with a binary suffix at the largest 64-bit integer.
    let cap = if twos > 0 { i64::MAX as u128 * NANOS as u128 } else { u128::MAX };
    Some(nanos.min(cap))
}

impl FromStr for Quantity {
    type Err = NotAQuantity;

    fn from_str(text: &str) -> Result<Self, NotAQuantity> {
        let sign = if text.starts_with('-') { -1 } else { 1 };
        nanos(text.strip_prefix(['-', '+']).unwrap_or(text))
            .and_then(|nanos| i128::try_from(nanos).ok())
            .map(|nanos| Self(sign * nanos))
            .ok_or_else(|| NotAQuantity(text.into()))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units =
            [(NANOS << 30, "Gi"), (NANOS << 20, "Mi"), (NANOS, ""), (NANOS / 1000, "m"), (1, "n")];
        match units.iter().find(|(size, _)| self.0 != 0 && self.0 % size == 0) {
            Some((size, suffix)) => write!(f, "{}{suffix}", self.0 / size),
            None => f.write_str("0"),
        }
    }
}

impl serde::Serialize for Quantity {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// From a string or a number.
impl<'de> serde::Deserialize<'de> for Quantity {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Value::deserialize(deserializer)?;
        Self::of(&written).ok_or_else(|| serde::de::Error::custom("this is not a quantity"))
    }
}

impl ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl ops::Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::ZERO, ops::Add::add)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("1000m", "1")]
    #[case("1k", "1e3")]
    #[case("1E", "1e18")]
    #[case("1.5Gi", "1536Mi")]
    #[case(".5", "+500m")]
    #[case("0.1n", "1n")]
    #[case("1e-400", "1n")]
    #[case("1000000000Ti", "9223372036854775807")]
    fn spellings_of_one_amount_are_equal(#[case] left: &str, #[case] right: &str) {
        assert_eq!(left.parse::<Quantity>().unwrap(), right.parse().unwrap());
    }

    #[test]
    fn amounts_that_a_float_would_confuse_differ() {
        let amount = |text: &str| text.parse::<Quantity>().unwrap();
        assert!(amount("9007199254740993") > amount("9007199254740992"));
        assert!(amount("1Gi") > amount("1G"));
    }

    #[rstest]
    fn malformed_text_is_refused(
        #[values("", "m", "1K", "1 Gi", "1.2.3", "--1", "1e", "1e99", "four")] text: &str,
    ) {
        assert_eq!(text.parse::<Quantity>(), Err(NotAQuantity(text.into())));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn printing_loses_nothing(count in any::<i32>(), suffix in "n|u|m||k|G|Ki|Mi|Gi") {
            let amount: Quantity = format!("{count}{suffix}").parse().unwrap();
            prop_assert_eq!(amount.to_string().parse(), Ok(amount));
        }

        #[test]
        fn whatever_is_read_prints_as_the_same_amount(text in "[-+]{0,2}[0-9.]{0,42}[eEKMGiumnk]{0,2}[-+]?[0-9]{0,11}") {
            if let Ok(amount) = text.parse::<Quantity>() {
                prop_assert!(amount.0.unsigned_abs() >> 92 > 0 || amount.to_string().parse() == Ok(amount));
                prop_assert!(amount <= Quantity::ZERO || !text.starts_with('-'));
            }
        }

        #[test]
        fn a_decimal_point_equals_thousandths(whole in 0u32.., thousandths in 0u64..1000) {
            let pointed = format!("{whole}.{thousandths:03}").parse::<Quantity>();
            let milli = format!("{}m", u64::from(whole) * 1000 + thousandths).parse();
            prop_assert_eq!(pointed.unwrap(), milli.unwrap());
        }
    }
}
