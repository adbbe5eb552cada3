//! `convert`.

use std::{
    fs::{self, OpenOptions},
    io::{self, IsTerminal},
    os::unix::fs::{MetadataExt, fchown},
    path::Path,
};

use anyhow::{Result, ensure};
use queueproof_dump::{self as dump, Editable};
use queueproof_host::private;
use queueproof_judge::Verdict;
use queueproof_model::{BadInput, cause::some_of};
use queueproof_plan::{Conversion, Converter, Remark};
use queueproof_store::{Sources, Store};
use similar::{Algorithm, TextDiff};

use crate::{arguments, output};

pub(crate) async fn convert(arguments: arguments::Convert) -> Result<Verdict> {
    let arguments::Convert { files, to, from, write, accept, offline } = arguments;
    ensure!(
        !write || files.iter().all(|it| it != Path::new("-")),
        BadInput("--write cannot edit standard input".into())
    );
    let (store, mut sources) = (Store::open()?, Sources::from_environment());
    sources.offline |= offline;
    let (from, to) = (from.map(|it| store.table.kueue(&it)).transpose()?, store.table.target(&to)?);
    let (title, (files, passed_over)) = (to.title(), dump::load_editable(&files)?);
    let converter = Converter { store: &store, sources: &sources, from, to, accepted: accept };
    let Conversion { changed, remarks } = converter.convert(files).await?;
    match write {
        true => write_all(&changed)?,
        false => changed.iter().try_for_each(|(file, text)| print_diff(file, text))?,
    }
    let mut lines = Vec::from_iter(passed_over.iter().map(|it| format!("Passed over: {it}.")));
    for (remark, places) in &remarks {
        let (label, text) = match remark {
            Remark::Left(text) => ("not converted", text),
            Remark::Unchecked(text) => ("not checked", text),
            Remark::Note(text) => ("note", text),
        };
        // Each that is left needs the user's hand.
        let places =
            if matches!(remark, Remark::Left(_)) { places.join(", ") } else { some_of(places) };
        lines.push(format!("{label}: {places}: {text}"));
    }
    let names = some_of(changed.iter().map(|it| &it.0.name));
    lines.push(match (changed.is_empty(), write) {
        (true, _) => format!("No file is changed for {title}."),
        (false, true) => format!("Rewritten for {title}: {names}."),
        (false, false) => format!("With --write, this would be rewritten for {title}: {names}."),
    });
    output::print_aside(&lines.join("\n"));
    Ok(match remarks.keys().next() {
        Some(Remark::Left(_)) => Verdict::Fail,
        Some(Remark::Unchecked(_)) => Verdict::Inconclusive,
        _ => Verdict::Pass,
    })
}

/// Where no terminal shows it, it has the file's own line ends and characters, so that `patch` takes it.
fn print_diff(file: &Editable, text: &str) -> Result<()> {
    let name = output::printable(&file.name);
    let diff = |old: &str, new: &str| {
        let diff = TextDiff::configure().algorithm(Algorithm::Patience).diff_lines(old, new);
        diff.unified_diff().header(&name, &name).to_string()
    };
    match io::stdout().is_terminal() {
        true => output::print(&diff(&file.text, text)),
        false => output::print_raw(diff(&file.as_saved, &file.with_own_line_ends(text)).as_bytes()),
    }
}

/// No file is replaced until each has its draft beside it. A link stays a link.
fn write_all(changed: &[(Editable, String)]) -> Result<()> {
    let draft = |file: &Editable, text: &str| {
        let path = fs::canonicalize(&file.path)?;
        let old = OpenOptions::new().append(true).open(&path)?.metadata()?;
        let draft = private::draft(&path, file.bytes_of(text))?;
        // Only root can give a file away, and only root needs to.
        let _ = fchown(draft.as_file(), Some(old.uid()), Some(old.gid()));
        draft.as_file().set_permissions(old.permissions())?;
        io::Result::Ok((draft.into_temp_path(), path))
    };
    let drafts = changed.iter().map(|(file, text)| {
        draft(file, text)
            .map_err(|error| BadInput(format!("{}: {error}; no file is changed", file.name)))
    });
    for (draft, path) in drafts.collect::<Result<Vec<_>, _>>()? {
        draft.persist(path)?;
    }
    Ok(())
}
