//! Reading and writing objects as JSON, by URL path.

use http::Method;
use serde_json::{Value, json};

use super::{Testbed, must};
use crate::api::{JSON, MERGE, Reply};

impl Testbed {
    /// Applies an object of any kind on the server side, in `default` unless it names a namespace.
    /// Waits for a kind whose definition was only just installed.
    pub async fn apply(&self, object: Value) -> Value {
        let (api, mut path) = (&self.control_plane.api, None);
        self.wait_for(&format!("the kind {} of {} to be served", object["kind"], object["apiVersion"]), async || {
            path = must("applying an object", api.path_of(&object).await);
            path.is_some()
        })
        .await;
        let path = format!("{}?fieldManager=testbed&force=true", path.unwrap_or_default());
        let applied = self.succeed(Method::PATCH, &path, Some(("application/apply-patch+yaml", &object))).await;
        if let (Some("Namespace"), Some(name)) = (object["kind"].as_str(), object["metadata"]["name"].as_str()) {
            // Pods are refused until the namespace has this account.
            let account = format!("/api/v1/namespaces/{name}/serviceaccounts/default");
            self.wait_for(&account, async || self.try_get(&account).await.is_some()).await;
        }
        applied
    }

    pub async fn create(&self, collection: &str, object: Value) -> Value {
        self.succeed(Method::POST, collection, Some((JSON, &object))).await
    }

    pub async fn get(&self, path: &str) -> Value {
        self.succeed(Method::GET, path, None).await
    }

    /// `None` if there is no such object.
    pub async fn try_get(&self, path: &str) -> Option<Value> {
        let reply = self.request(Method::GET, path, None).await;
        (reply.code != 404).then(|| must(&format!("GET {path}"), reply.success()))
    }

    /// The items of a collection. The path may end in a query such as `?labelSelector=app%3Ddb`.
    pub async fn list(&self, collection: &str) -> Vec<Value> {
        match self.get(collection).await["items"].take() {
            Value::Array(items) => items,
            _ => panic!("{collection} is not a collection"),
        }
    }

    /// A JSON merge patch.
    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.succeed(Method::PATCH, path, Some((MERGE, &patch))).await
    }

    /// Asks for deletion without waiting for it, and returns whether the object was there.
    pub async fn delete(&self, path: &str) -> bool {
        let reply = self.request(Method::DELETE, path, None).await;
        (reply.code != 404).then(|| must(&format!("DELETE {path}"), reply.success())).is_some()
    }

    /// Asks to evict `NAME` or `NAMESPACE/NAME`. The code is 201, or 429 if a budget forbids it.
    pub async fn evict(&self, pod: &str) -> Reply {
        let (namespace, name) = super::pods::split(pod);
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        self.request(Method::POST, &format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction"), Some(eviction))
            .await
    }

    /// Any call, for a test that wants to see a refusal. The body of a PATCH is a strategic merge patch.
    pub async fn request(&self, method: Method, path: &str, body: Option<Value>) -> Reply {
        let kind = if method == Method::PATCH { crate::api::STRATEGIC_MERGE } else { JSON };
        let doing = format!("{method} {path}");
        must(&doing, self.control_plane.api.send(method, path, body.as_ref().map(|body| (kind, body))).await)
    }

    async fn succeed(&self, method: Method, path: &str, body: Option<(&str, &Value)>) -> Value {
        let doing = format!("{method} {path}");
        must(&doing, self.control_plane.api.send(method, path, body).await.and_then(Reply::success))
    }
}
