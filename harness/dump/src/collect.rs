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
    for (source, text) in sources.iter().zip(&texts) {
        let batches = documents::in_batches(text, |it| Batch::of(source, it, prepare));
        found.add_file(source, batches.into_iter().collect::<Result<_, _>>()?)?;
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

/// What some documents of one file hold.
#[derive(Default)]
struct Batch<'a> {
    objects: Vec<(Packed, Place<'a>)>,
    others: Vec<Packed>,
    /// The manager's ConfigMaps, as they were before they were prepared.
    config_maps: Vec<(Value, Place<'a>)>,
    has_objects: bool,
    /// What is wrong with the first document that may be of another kind of file in the same folder.
    other_data: Option<(Place<'a>, String)>,
}

impl<'a> Batch<'a> {
    fn of(
        source: &'a Source,
        pieces: &[Document<'a>],
        prepare: Prepare,
    ) -> Result<Self, DumpError> {
        let mut batch = Self::default();
        for piece in pieces {
            let documents =
                documents::read(*piece).map_err(|it| DumpError::at(&source.name, it))?;
            for (document, value) in documents {
                let place = |path| Place { source, document, path };
                let is_other =
                    source.origin == Origin::InFolder && !document.is_item && is_other_data(&value);
                batch.has_objects |= !is_other;
                match objects::within(value) {
                    Ok(contents) => batch.add(contents, place, prepare),
                    Err((path, cause)) if is_other => {
                        batch.other_data.get_or_insert((place(path), cause));
                    }
                    Err((path, cause)) => return Err(place(path).error(cause)),
                }
            }
        }
        Ok(batch)
    }

    fn add(&mut self, found: Contents, place: impl Fn(Vec<String>) -> Place<'a>, prepare: Prepare) {
        self.others.extend(found.others.iter().map(Packed::from));
        for (path, mut object) in found.objects {
            if object.kind() == "ConfigMap" {
                self.config_maps.push((object.clone(), place(path.clone())));
            }
            prepare(&mut object);
            self.objects.push((Packed::from(&object), place(path)));
        }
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
    fn add_file(&mut self, source: &Source, batches: Vec<Batch<'a>>) -> Result<(), DumpError> {
        let (in_folder, mut other_data) = (source.origin == Origin::InFolder, None);
        let has_objects = batches.iter().any(|it| it.has_objects);
        let wanted = batches.iter().map(|it| it.objects.len()).sum();
        self.objects.reserve(wanted);
        for batch in batches {
            for (map, place) in batch.config_maps {
                if let Err((inner, cause)) = manager_config::check(&map, &mut self.expansion) {
                    return Err(Place { path: [place.path, inner].concat(), ..place }.error(cause));
                }
            }
            other_data = other_data.or(batch.other_data);
            self.objects.extend(batch.objects);
            self.others.extend(batch.others.into_iter().map(|it| (it.id.clone(), it)));
        }
        let reason = match other_data {
            // Beside an object, it may be a part of that object which a stray `---` has cut off.
            Some((place, cause)) if wanted > 0 => return Err(place.error(cause)),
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
