//! A copy of the objects of one kind, kept current by a watch.

use std::{collections::BTreeMap, sync::Arc};

use futures::StreamExt;
use kube::{
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{WatchStreamExt, watcher, watcher::Event},
};
use queueproof_api::{Api, Kind};
use queueproof_model::object::Object;
use serde_json::{Value, json};
use tokio::sync::watch;

type Objects = BTreeMap<(String, String), Arc<Value>>;

#[derive(Clone)]
pub struct Reflector(watch::Receiver<Objects>);

impl Reflector {
    /// Mirrors a kind of the core group, narrowed by a namespace, unless that is empty, and a
    /// field selector.
    pub fn start(api: &Api, kind: &Kind, namespace: &str, fields: &str) -> Self {
        let resource =
            ApiResource::from_gvk(&GroupVersionKind::gvk("", &kind.api_version, &kind.name));
        let objects = match namespace {
            "" => kube::Api::<DynamicObject>::all_with(api.client.clone(), &resource),
            _ => kube::Api::namespaced_with(api.client.clone(), namespace, &resource),
        };
        let mut events =
            watcher(objects, watcher::Config::default().fields(fields)).default_backoff().boxed();
        let (sender, receiver) = watch::channel(Objects::new());
        let keyed = move |object: DynamicObject| {
            let mut object = json!(object);
            (object["apiVersion"], object["kind"]) =
                (json!(resource.api_version), json!(resource.kind));
            ((object.namespace().to_owned(), object.name().to_owned()), Arc::new(object))
        };
        tokio::task::spawn_local(async move {
            let mut listed = Objects::new();
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Init) => listed.clear(),
                    Ok(Event::InitApply(object)) => listed.extend([keyed(object)]),
                    Ok(Event::InitDone) => {
                        sender.send_modify(|all| *all = std::mem::take(&mut listed))
                    }
                    Ok(Event::Apply(object)) => {
                        sender.send_modify(|all| all.extend([keyed(object)]))
                    }
                    Ok(Event::Delete(object)) => {
                        sender.send_modify(|all| drop(all.remove(&keyed(object).0)))
                    }
                    Err(error) => eprintln!("watch: {error}"),
                }
            }
        });
        Self(receiver)
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<Value>> {
        self.0.borrow().get(&(namespace.into(), name.into())).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Value>> {
        self.0.borrow().values().cloned().collect()
    }

    /// Returns once something has changed since the last call.
    pub async fn changed(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
