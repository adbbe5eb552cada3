//! `compare`.

use std::path::Path;

use anyhow::{Result, bail};
use queueproof_judge::{
    Report, Verdict,
    behaviour::{self, Behaviour},
    run_folder::check_noting_behaviour,
};
use queueproof_model::BadInput;

use crate::output::{
    self,
    comparison::{Compared, Comparisons},
};

pub(crate) fn compare(folders: [&Path; 2], as_json: bool) -> Result<Verdict> {
    let [first, second] = folders.map(check_noting_behaviour);
    let (first, second) = (first?, second?);
    let [own, other] = folders.map(Path::display);
    let refuse =
        |why: String| BadInput(format!("{own} and {other} are not of the same steps: {why}"));
    let mut all = Vec::new();
    for reports in pairs(&first, &second).map_err(refuse)? {
        let none = Behaviour::default();
        let runs = reports.map(|it| it.behaviour.as_ref().unwrap_or(&none));
        if let Some(why) = behaviour::other_steps(runs) {
            bail!(refuse(why));
        }
        all.push(Compared::new(reports, behaviour::compare(runs)));
    }
    let all = Comparisons::new(all);
    output::print(&if as_json { all.as_json()? } else { all.as_text() })?;
    Ok(all.outcome)
}

/// The name of a scenario may hold its release, so two folders with one each are always a pair.
fn pairs<'a>(first: &'a [Report], second: &'a [Report]) -> Result<Vec<[&'a Report; 2]>, String> {
    if let ([own], [other]) = (first, second) {
        return Ok(vec![[own, other]]);
    }
    let partner = |own: &'a Report, others: &'a [Report]| {
        let other = others.iter().find(|it| it.scenario == own.scenario);
        let advice = "To compare scenarios with other names, give their own folders";
        other.ok_or_else(|| format!("only one has the scenario {}. {advice}", own.scenario))
    };
    second.iter().try_for_each(|it| partner(it, first).map(drop))?;
    first.iter().map(|own| Ok([own, partner(own, second)?])).collect()
}
