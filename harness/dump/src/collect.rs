//! Gathers the objects of all the files of an input, and refuses two that differ under one name.

use std::collections::BTreeMap;

use queueproof_model::{
    convert::is_same,
    object::{Object, ObjectId},
    packed::Packed,
    yaml::aliases::Expansion,
};
use rayon::prelude::*;
use serde_json::Value;

use super::{
    documents::{self, Document},
    manager_config,
    objects::{self, Contents},
    other_data::is_other_data,
    outcome::{DumpError, Loaded, PassedOver},
    reader::{Origin, Source},
    text,
};

/// So many documents are read at a time, on all cores.
const BATCH: usize = 2048;

type Prepare<'a> = &'a (dyn Fn(&mut Value) + Sync);

pub(super) fn objects_in(
    sources: &[Source],
    prepare: Prepare,
) -> Result<Loaded<Packed>, DumpError> {
    // All aliases are measured before any is expanded, so that a refusal comes at once.
    let (mut found, mut texts) = (Found::default(), Vec::new());
    for source in sources {
        let at = |problem| DumpError::at(&source.name, problem);
        let text = text::decode(&source.bytes).map_err(at)?;
        documents::measure_aliases(&text, &mut found.expansion).map_err(at)?;
        texts.push(text);
    }
    let pieces = Vec::from_iter(texts.iter().map(|it| documents::pieces(it)));
    found.objects.reserve_exact(pieces.iter().map(Vec::len).sum());
    for (source, pieces) in sources.iter().zip(pieces) {
        found.add_file(source, &pieces, prepare)?;
    }
    let Found { mut objects, others, passed_over, .. } = found;
    // A stable sort would need as much memory again. Namesakes are put in the order of the input.
    objects.par_sort_unstable_by(|(left, first), (right, second)| {
        left.id.cmp(&right.id).then_with(|| first.position().cmp(&second.position()))
    });
    objects.chunk_by(|(left, _), (right, _)| left.id == right.id).try_for_each(refuse_differing)?;
    objects.dedup_by(|(left, _), (right, _)| left.id == right.id);
    let objects = objects.into_iter().map(|(object, _)| object).collect();
    Ok(Loaded { objects, others: others.into_values().collect(), passed_over })
}

fn refuse_differing(namesakes: &[(Packed, Place)]) -> Result<(), DumpError> {
    let [(object, first), later @ ..] = namesakes else { return Ok(()) };
    let Some((_, place)) = later.iter().find(|(it, _)| !is_same(&object.open(), &it.open())) else {
        return Ok(());
    };
    let mut cause = format!(
        "{} is also at {}, with different content",
        object.id,
        first.error(String::new()).place
    );
    if [first, place].iter().any(|it| it.source.origin == Origin::Rendered) {
        cause += "; give only the folder that you apply";
    }
    Err(place.error(cause))
}

/// What one document holds.
struct Unpacked<'a> {
    /// Whether it may be a file of another kind that only lies in the same folder.
    is_other: bool,
    contents: Result<Packs<'a>, (Place<'a>, String)>,
}

#[derive(Default)]
struct Packs<'a> {
    objects: Vec<(Packed, Place<'a>)>,
    others: Vec<Packed>,
    /// The manager's ConfigMaps, as they were before they were prepared.
    config_maps: Vec<(Value, Place<'a>)>,
}

fn unpack<'a>(
    source: &'a Source,
    document: Document<'a>,
    value: Value,
    prepare: Prepare,
) -> Unpacked<'a> {
    let place = |path| Place { source, document, path };
    let is_other = source.origin == Origin::InFolder && !document.is_item && is_other_data(&value);
    let pack = |Contents { objects, others }| {
        let mut packs =
            Packs { others: others.iter().map(Packed::from).collect(), ..Packs::default() };
        for (path, mut object) in objects {
            if object.kind() == "ConfigMap" {
                packs.config_maps.push((object.clone(), place(path.clone())));
            }
            prepare(&mut object);
            packs.objects.push((Packed::from(&object), place(path)));
        }
        packs
    };
    Unpacked {
        is_other,
        contents: objects::within(value).map(pack).map_err(|(path, cause)| (place(path), cause)),
    }
}

#[derive(Default)]
struct Found<'a> {
    objects: Vec<(Packed, Place<'a>)>,
    others: BTreeMap<ObjectId, Packed>,
    passed_over: Vec<PassedOver>,
    expansion: Expansion,
}

impl<'a> Found<'a> {
    fn add_file(
        &mut self,
        source: &'a Source,
        pieces: &[Document<'a>],
        prepare: Prepare,
    ) -> Result<(), DumpError> {
        let in_folder = source.origin == Origin::InFolder;
        let (mut has_objects, mut has_wanted, mut other_data) = (false, false, None);
        let read = |piece: &Document<'a>| {
            let documents =
                documents::read(*piece).map_err(|it| DumpError::at(&source.name, it))?;
            Ok(Vec::from_iter(
                documents
                    .into_iter()
                    .map(|(document, value)| unpack(source, document, value, prepare)),
            ))
        };
        for piece in pieces
            .chunks(BATCH)
            .flat_map(|it| it.par_iter().map(read).collect::<Vec<Result<_, DumpError>>>())
        {
            for Unpacked { is_other, contents } in piece? {
                has_objects |= !is_other;
                let Packs { objects, others, config_maps } = match contents {
                    Ok(packs) => packs,
                    Err(problem) if is_other => {
                        other_data.get_or_insert(problem);
                        continue;
                    }
                    Err((place, cause)) => return Err(place.error(cause)),
                };
                for (map, place) in config_maps {
                    manager_config::check(&map, &mut self.expansion).map_err(
                        |(inner, cause)| {
                            Place { path: [place.path, inner].concat(), ..place }.error(cause)
                        },
                    )?;
                }
                has_wanted |= !objects.is_empty();
                self.objects.extend(objects);
                self.others.extend(others.into_iter().map(|it| (it.id.clone(), it)));
            }
        }
        let reason = match other_data {
            // Beside an object, it may be a part of that object which a stray `---` has cut off.
            Some((place, cause)) if has_wanted => return Err(place.error(cause)),
            Some(_) if has_objects => "has a document that is no Kubernetes object",
            _ if in_folder && !has_objects => "holds no Kubernetes object",
            _ => return Ok(()),
        };
        self.passed_over.push(PassedOver::new(&source.name, reason));
        Ok(())
    }
}

/// Its line is looked for only when there is an error.
struct Place<'a> {
    source: &'a Source,
    document: Document<'a>,
    path: Vec<String>,
}

impl Place<'_> {
    fn position(&self) -> impl Ord {
        (std::ptr::from_ref(self.source), self.document.text.as_ptr(), &self.path)
    }

    fn error(&self, cause: String) -> DumpError {
        DumpError::at(&self.source.name, (self.document.line_of(&self.path), cause))
    }
}
