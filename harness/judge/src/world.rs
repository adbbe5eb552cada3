//! The cluster as etcd held it at one point of the history.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use crate::object::{Object, ObjectId};

#[derive(Clone, Default)]
pub(crate) struct World {
    objects: BTreeMap<ObjectId, Arc<Value>>,
    /// When each lease was last written, by the recorder's clock.
    renewed_ms: BTreeMap<ObjectId, u64>,
}

impl World {
    /// Writes or deletes an object, and returns what was there.
    pub(crate) fn set(
        &mut self,
        id: &ObjectId,
        object: Option<Arc<Value>>,
        ms: u64,
    ) -> Option<Arc<Value>> {
        if id.kind == "Lease" {
            self.renewed_ms.insert(id.clone(), ms);
        }
        match object {
            Some(object) => self.objects.insert(id.clone(), object),
            None => self.objects.remove(id),
        }
    }

    /// No manager could renew its lease while the machine was stalled.
    pub(crate) fn stall(&mut self, for_ms: u64) {
        self.renewed_ms.values_mut().for_each(|ms| *ms = ms.saturating_add(for_ms));
    }

    pub(crate) fn get(&self, id: &ObjectId) -> Option<&Value> {
        self.objects.get(id).map(Arc::as_ref)
    }

    pub(crate) fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<&Value> {
        self.get(&ObjectId::new(kind, namespace, name))
    }

    pub(crate) fn shared(&self, kind: &str) -> impl Iterator<Item = &Arc<Value>> + use<'_> {
        let first = ObjectId::new(kind, "", "");
        let from_first = self.objects.range(first.clone()..);
        from_first.take_while(move |(id, _)| id.kind == first.kind).map(|(_, object)| object)
    }

    pub(crate) fn all(&self, kind: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.shared(kind).map(Arc::as_ref)
    }

    /// The LocalQueue that a Workload names.
    pub(crate) fn local_queue_of(&self, workload: &Value) -> Option<&Value> {
        self.find("LocalQueue", workload.namespace(), workload.text("spec.queueName"))
    }

    /// The object that controls `owned`, if it still exists.
    pub(crate) fn owner_of(&self, owned: &Value) -> Option<&Value> {
        let reference = owned.controller()?;
        self.find(reference.text("kind"), owned.namespace(), reference.text("name"))
            .filter(|owner| owner.uid() == reference.text("uid"))
    }

    /// The objects of a kind that `owner` controls.
    pub(crate) fn owned_by<'a>(
        &'a self,
        owner: &'a Value,
        kind: &str,
    ) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.all(kind).filter(|it| it.controller().is_some_and(|c| c.text("uid") == owner.uid()))
    }

    /// The pods of the managers that hold a live lease.
    pub(crate) fn leaders(&self, now_ms: u64) -> impl Iterator<Item = &Value> {
        self.all("Lease").filter_map(move |lease| {
            let lasts_ms = lease.at("spec.leaseDurationSeconds").as_u64()?.saturating_mul(1000);
            let age_ms = now_ms.saturating_sub(*self.renewed_ms.get(&lease.id())?);
            // The holder is the host name, which is the pod's name, and a random suffix.
            let (pod, _) = lease.text("spec.holderIdentity").split_once('_')?;
            self.find("Pod", lease.namespace(), pod).filter(|_| age_ms <= lasts_ms)
        })
    }

    /// The configuration of the manager that leads, or else of any manager.
    pub(crate) fn manager_config(&self, now_ms: u64) -> &Value {
        let home = self.leaders(now_ms).next().map(Object::namespace);
        self.all("ConfigMap")
            .find(|map| home.is_none_or(|namespace| map.namespace() == namespace))
            .map_or(&Value::Null, |map| &map["managerConfig"])
    }
}
