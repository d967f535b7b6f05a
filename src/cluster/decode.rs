//! Decodes each object by itself, so that an odd one costs no list, no watch and no other object.
//!
//! The API server stores more than k8s-openapi and serde_json can hold: times up to the year
//! 10000, and managed fields of any depth. Whoever owns an object can write both.

mod json;

use std::borrow::Cow;
use std::fmt::Debug;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Node, Secret};
use kube::Resource;
use kube::api::DynamicObject;
use kube::core::ObjectMeta;
use serde::de::{DeserializeOwned, DeserializeSeed};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::api::node_config::StoredNodeConfig;
use crate::api::node_pool::{NodePool, NodePoolMember};
use crate::error::{Error, Result};
use crate::model::printable;
pub use json::{LATEST, Omit};

const MAX_NAME_CHARS: usize = 320;
const MAX_CAUSE_CHARS: usize = 200;

/// A type that objects from the API server are read into.
pub trait Object: Resource + Clone + Debug + DeserializeOwned + Send + 'static {
    /// What a message calls it.
    const NOUN: &str;
    /// The paths that are skipped unread. A list adds no step to a path.
    const UNUSED: &[&str] = &["metadata.managedFields"];
}

/// The times of its taints are dropped, so a patch of taints must start from a `NodeSummary`.
impl Object for Node {
    const NOUN: &str = "Node";
    const UNUSED: &[&str] = &[
        "metadata.managedFields.time",
        "spec.taints.timeAdded",
        "status.images",
    ];
}

macro_rules! objects {
    ($($type:ty: $noun:literal,)*) => {
        $(impl Object for $type {
            const NOUN: &str = $noun;
        })*
    };
}

objects! {
    CertificateSigningRequest: "request",
    ConfigMap: "ConfigMap",
    DynamicObject: "the object",
    Event: "Event",
    Lease: "Lease",
    NodePool: "NodePool",
    NodePoolMember: "NodePoolMember",
    Secret: "Secret",
    SelfSubjectReview: "SelfSubjectReview",
    StoredNodeConfig: "NodeConfig",
}

/// An object, or what is known of it. Any JSON decodes into this.
#[derive(Clone, Debug)]
pub struct Decoded<K>(pub Result<K, Box<Unreadable>>);

#[derive(Clone, Debug)]
pub struct Unreadable {
    pub metadata: ObjectMeta,
    /// It names the object.
    pub error: Error,
    json: Value,
}

impl Unreadable {
    fn new(noun: &str, json: Value, cause: &serde_json::Error) -> Self {
        let text = |field: &str| json["metadata"][field].as_str().map(str::to_owned);
        let metadata = ObjectMeta::deserialize(&json["metadata"]).unwrap_or_else(|_| ObjectMeta {
            name: text("name"),
            namespace: text("namespace"),
            uid: text("uid"),
            resource_version: text("resourceVersion"),
            ..ObjectMeta::default()
        });
        let name = Vec::from_iter([text("namespace"), text("name")].into_iter().flatten());
        let name = printable(&name.join("/"), MAX_NAME_CHARS);
        let cause = printable(&cause.to_string(), MAX_CAUSE_CHARS);
        let error = Error::cluster(format!("cannot read {noun} {name}: {cause}"));
        Self {
            metadata,
            error: error.fix("correct or delete that object, or upgrade nodereg"),
            json,
        }
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// The part at a JSON pointer, if that much can be read.
    pub fn part<T: DeserializeOwned>(&self, pointer: &str) -> Option<T> {
        T::deserialize(self.json.pointer(pointer)?).ok()
    }
}

impl<K> Decoded<K> {
    pub fn read(self) -> Result<K> {
        self.0.map_err(|unreadable| unreadable.error)
    }
}

impl<K> From<K> for Decoded<K> {
    fn from(object: K) -> Self {
        Self(Ok(object))
    }
}

impl<'de, K: Object> Deserialize<'de> for Decoded<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // To Kubernetes a field that is null is absent.
        let omit = Omit {
            field: &|path, _| K::UNUSED.contains(&path),
            nulls: true,
        };
        let json = omit.deserialize(deserializer)?;
        Ok(Self(K::deserialize(&json).map_err(|cause| {
            Box::new(Unreadable::new(K::NOUN, json, &cause))
        })))
    }
}

/// kube sends and receives the same type when it creates an object.
impl<K: Serialize> Serialize for Decoded<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Ok(object) => object.serialize(serializer),
            Err(unreadable) => Err(serde::ser::Error::custom(&unreadable.error.message)),
        }
    }
}

impl<K: Resource> Resource for Decoded<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic)
    }

    fn group(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::group(dynamic)
    }

    fn version(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::version(dynamic)
    }

    fn plural(dynamic: &K::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic)
    }

    fn meta(&self) -> &ObjectMeta {
        self.0.as_ref().map_or_else(|it| &it.metadata, K::meta)
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        self.0
            .as_mut()
            .map_or_else(|it| &mut it.metadata, K::meta_mut)
    }
}

#[cfg(test)]
mod tests;
