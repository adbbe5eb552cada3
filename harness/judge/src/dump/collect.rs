//! Gathers the objects of all the files of an input, and refuses two that differ under one name.

use std::collections::{BTreeMap, btree_map::Entry};

use queueproof_model::{
    convert::is_same,
    object::{Object, ObjectId},
    packed::Packed,
    yaml::aliases::Expansion,
};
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

pub(super) fn objects_in(
    sources: &[Source],
    prepare: impl Fn(&mut Value),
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
        found.add_file(source, text, &prepare)?;
    }
    let objects = found.objects.into_values().map(|(object, _)| object).collect();
    Ok(Loaded {
        objects,
        others: found.others.into_values().collect(),
        passed_over: found.passed_over,
    })
}

#[derive(Default)]
struct Found<'a> {
    objects: BTreeMap<ObjectId, (Packed, Place<'a>)>,
    others: BTreeMap<ObjectId, Packed>,
    passed_over: Vec<PassedOver>,
    expansion: Expansion,
}

impl<'a> Found<'a> {
    fn add_file(
        &mut self,
        source: &'a Source,
        text: &'a str,
        prepare: impl Fn(&mut Value),
    ) -> Result<(), DumpError> {
        let in_folder = source.origin == Origin::InFolder;
        let (mut has_objects, mut has_wanted, mut other_data) = (false, false, None);
        for documents in documents::stream(text) {
            for (document, value) in documents.map_err(|it| DumpError::at(&source.name, it))? {
                let place = |path| Place { source, document, path };
                let is_other = in_folder && !document.is_item && is_other_data(&value);
                has_objects |= !is_other;
                let Contents { objects, others } = match objects::within(value) {
                    Ok(objects) => objects,
                    Err((path, cause)) if is_other => {
                        other_data.get_or_insert((place(path), cause));
                        continue;
                    }
                    Err((path, cause)) => return Err(place(path).error(cause)),
                };
                self.others.extend(others.iter().map(|it| (it.id(), it.into())));
                for (path, mut object) in objects {
                    has_wanted = true;
                    if object.kind() == "ConfigMap" {
                        manager_config::check(&object, &mut self.expansion).map_err(
                            |(inner, cause)| place([&path[..], &inner].concat()).error(cause),
                        )?;
                    }
                    prepare(&mut object);
                    self.add(&object, place(path))?;
                }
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

    fn add(&mut self, object: &Value, place: Place<'a>) -> Result<(), DumpError> {
        match self.objects.entry(object.id()) {
            Entry::Vacant(entry) => drop(entry.insert((object.into(), place))),
            Entry::Occupied(first) if is_same(&first.get().0.open(), object) => {}
            Entry::Occupied(first) => {
                let first = &first.get().1;
                let other = first.error(String::new()).place;
                let mut cause =
                    format!("{} is also at {other}, with different content", object.id());
                if [first, &place].iter().any(|it| it.source.origin == Origin::Rendered) {
                    cause += "; give only the folder that you apply";
                }
                return Err(place.error(cause));
            }
        }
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
    fn error(&self, cause: String) -> DumpError {
        DumpError::at(&self.source.name, (self.document.line_of(&self.path), cause))
    }
}
