//! Renders an input's kustomizations, and refuses a tree that can mean more than one thing.

use std::path::{Path, PathBuf};

use serde_json::Value;

use queueproof_model::{
    convert::is_same,
    object::{GROUP, Object},
};

use super::{
    collect::objects_in,
    kustomization::Uses,
    outcome::{DumpError, PassedOver, Renderer},
    reader::{Origin, Reader, Source, real},
    walk::manifests_below,
};

struct Rendered<'a> {
    folder: &'a Path,
    /// The user gave this very folder, and so applies it.
    is_named: bool,
    uses: &'a Uses,
    output: Source,
}

/// The output of each folder that is not another's base.
pub(super) fn render_all(
    folders: &[PathBuf],
    named: &[&Path],
    render: &Renderer,
    reader: &mut Reader,
    passed_over: &mut Vec<PassedOver>,
) -> Result<Vec<Source>, DumpError> {
    let uses = folders.iter().map(|it| Uses::of(it, reader)).collect::<Result<Vec<_>, _>>()?;
    let whole = Vec::from_iter(folders.iter().zip(&uses).filter(|it| !it.1.is_component));
    for file in folders.iter().flat_map(|it| manifests_below(it)) {
        let target = real(&file);
        if !whole.iter().any(|(_, uses)| uses.all.contains(&target)) {
            passed_over.push(PassedOver::new(&file, "is not used by a kustomization"));
        }
    }
    let mut all = Vec::new();
    for &(folder, uses) in &whole {
        let bytes = render(folder, reader.bytes_left())
            .map_err(|cause| DumpError::of(folder.display(), cause))?;
        let name = format!("the output of `kubectl kustomize {}`", folder.display());
        reader.count(&name, bytes.len())?;
        let output = Source { name, bytes, origin: Origin::Rendered };
        all.push(Rendered { folder, is_named: named.contains(&folder.as_path()), uses, output });
    }
    let is_base = |folder: &Path| {
        let target = real(folder);
        whole.iter().any(|(other, uses)| *other != folder && uses.all.contains(&target))
    };
    if let Some([one, other]) = first_disagreement(&all)? {
        let overlays = all.iter().filter(|it| is_related(it, one) && !is_base(it.folder));
        let overlays = Vec::from_iter(overlays.map(|it| it.folder.display().to_string()));
        let cause = format!(
            "it shares a base with {}, and they render different objects; give only the folder that you apply: {}",
            other.folder.display(),
            overlays.join(" or ")
        );
        return Err(DumpError::of(one.folder.display(), cause));
    }
    Ok(all
        .into_iter()
        .filter(|it| it.is_named || !is_base(it.folder))
        .map(|it| it.output)
        .collect())
}

fn is_related(one: &Rendered, other: &Rendered) -> bool {
    !one.uses.resources.is_disjoint(&other.uses.resources)
}

/// Taken together, two such outputs would hide an object that one of them deletes or renames.
fn first_disagreement<'a>(
    all: &'a [Rendered<'a>],
) -> Result<Option<[&'a Rendered<'a>; 2]>, DumpError> {
    let mut related = Vec::<(&Rendered, Vec<Value>)>::new();
    for one in all.iter().filter(|it| all.iter().filter(|other| is_related(it, other)).count() > 1)
    {
        let loaded = objects_in(std::slice::from_ref(&one.output), &|_| {})?;
        let of_kueue = loaded.objects.iter().filter(|it| it.id.group == GROUP);
        let objects = Vec::from_iter(of_kueue.map(|it| it.open()));
        let agrees = |others: &[Value]| {
            others.len() == objects.len()
                && others.iter().zip(&objects).all(|(a, b)| a.id() == b.id() && is_same(a, b))
        };
        let is_rival =
            |other: &Rendered| is_related(one, other) && !(one.is_named && other.is_named);
        if let Some((other, _)) = related.iter().find(|it| is_rival(it.0) && !agrees(&it.1)) {
            return Ok(Some([one, other]));
        }
        related.push((one, objects));
    }
    Ok(None)
}
