//! The macros by which a cause, or a part of one, is declared once: its meaning, its fields and its
//! message.

/// Declares [`super::Check`], [`super::Cause`], and [`super::CauseCode`] with a variant for each.
macro_rules! causes {
    ($($family:ident: $check:ident { $(
        $(#[doc = $meaning:literal])+
        $name:ident $({ $($field:ident: $type:ty),* })? => ($($message:tt)+);
    )* })+) => {
        /// One thing that must hold. `queueproof explain` describes each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "kebab-case")]
        #[non_exhaustive]
        pub enum Check { $($check,)+ }

        impl Check {
            /// Every check, in the order of reports.
            pub const ALL: &[Self] = &[$(Self::$check,)+];

            /// The family that the check belongs to.
            pub fn family(self) -> Family {
                match self { $(Self::$check => Family::$family,)+ }
            }
        }

        /// Calls another macro with the name of every check.
        #[macro_export]
        macro_rules! with_every_check { ($other:ident) => { $other! { $($check)+ } }; }

        /// Why a check made a finding. It prints as the finding's message.
        #[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
        #[serde(tag = "code", rename_all = "kebab-case")]
        pub enum Cause { $($($(#[doc = $meaning])+ $name $({ $($field: $type),* })?,)*)+ }

        /// A cause without its fields. Its name never changes.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum CauseCode { $($($(#[doc = $meaning])+ $name,)*)+ }

        impl Cause {
            pub fn code(&self) -> CauseCode {
                match self { $($(Self::$name { .. } => CauseCode::$name,)*)+ }
            }
        }

        impl std::fmt::Display for Cause {
            #[allow(unused_variables)]
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self { $($(Self::$name $({ $($field),* })? => write!(f, $($message)+),)*)+ }
            }
        }

        impl CauseCode {
            pub const ALL: &[Self] = &[$($(Self::$name,)*)+];

            /// The check that finds it.
            pub fn check(self) -> Check {
                match self { $($(Self::$name => Check::$check,)*)+ }
            }

            pub fn meaning(self) -> &'static str {
                match self { $($(Self::$name => concat!($($meaning),+).trim_ascii(),)*)+ }
            }

            pub fn fields(self) -> &'static [&'static str] {
                match self { $($(Self::$name => &[$($(stringify!($field)),*)?],)*)+ }
            }
        }
    };
}

/// Declares the enums that are fields of causes. Each prints as a part of its cause's message.
macro_rules! details {
    ($($(#[$attribute:meta])* $enum:ident {
        $($(#[$doc:meta])* $name:ident $({ $($field:ident: $type:ty),* })? => ($($message:tt)+);)+
    })+) => {$(
        #[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize)]
        #[serde(rename_all = "kebab-case")]
        $(#[$attribute])*
        pub enum $enum { $($(#[$doc])* $name $({ $($field: $type),* })?,)+ }

        impl std::fmt::Display for $enum {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self { $(Self::$name $({ $($field),* })? => write!(f, $($message)+),)+ }
            }
        }
    )+};
}

/// Lets enums print under the names that files have for them.
macro_rules! print_as_serialized {
    ($($enum:ty),+) => {$(
        impl std::fmt::Display for $enum {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )+};
}

pub(crate) use {causes, details, print_as_serialized};
