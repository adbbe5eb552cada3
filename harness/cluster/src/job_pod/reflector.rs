//! kube's cache of the objects of one kind, with a way to wait for its next change.

use std::{ops::Deref, sync::Arc};

use futures::StreamExt;
use kube::{
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{
        WatchStreamExt,
        reflector::{ObjectRef, Store, store::Writer},
        watcher,
    },
};
use queueproof_api::Api;
use serde_json::{Value, json};
use tokio::sync::watch;

#[derive(Clone)]
pub struct Reflector {
    resource: ApiResource,
    store: Store<DynamicObject>,
    changes: watch::Receiver<()>,
}

/// An object of the cache, as JSON.
#[derive(Clone)]
pub struct Cached(Arc<DynamicObject>);

impl Deref for Cached {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0.data
    }
}

impl Reflector {
    /// Caches a kind of the core group, narrowed by a field selector and by a namespace that is not empty.
    pub fn start(api: &Api, kind: &str, namespace: &str, fields: &str) -> Self {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", kind));
        let objects = match namespace {
            "" => kube::Api::all_with(api.client.clone(), &resource),
            _ => kube::Api::namespaced_with(api.client.clone(), namespace, &resource),
        };
        let (writer, (changed, changes)) = (Writer::new(resource.clone()), watch::channel(()));
        let (store, types) = (writer.as_reader(), json!({"apiVersion": "v1", "kind": kind}));
        // Readers want the whole object, and the items of a list come without their kind.
        let as_whole = move |object: &mut DynamicObject| {
            object.data = json!(object);
            json_patch::merge(&mut object.data, &types);
        };
        let events = watcher(objects, watcher::Config::default().fields(fields)).default_backoff();
        tokio::task::spawn_local(events.modify(as_whole).reflect(writer).for_each(move |event| {
            event.map_or_else(|error| eprintln!("watch: {error}"), |_| changed.send_replace(()));
            async {}
        }));
        Self { resource, store, changes }
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Cached> {
        let key = ObjectRef::new_with(name, self.resource.clone()).within(namespace);
        self.store.get(&key).map(Cached)
    }

    pub fn all(&self) -> Vec<Cached> {
        self.store.state().into_iter().map(Cached).collect()
    }

    /// Returns once something has changed since the last call.
    pub async fn changed(&mut self) {
        if self.changes.changed().await.is_err() {
            std::future::pending().await
        }
    }
}
