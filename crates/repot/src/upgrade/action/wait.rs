//! `wait`: for a condition, an expression or plain health on any object, whoever owns it.

use std::collections::HashMap;

use futures::future::BoxFuture;
use repot_api::ObjectRef;
use repot_api::upgrade::WaitFor;
use repot_core::graph::health::{self, Health};
use repot_core::prose::excerpt;
use serde_json::Value;

use super::{Action, Context, Fault, Look, Outlook, Preview, Site, done, not_ready};

/// Beside `self`.
const VARIABLES: [&str; 4] = ["metadata", "spec", "status", "data"];
/// The parser recurses deeply for each bracket.
const PARSER_STACK: usize = 256 << 20;

pub struct Wait(pub WaitFor);

/// The library's own conversion makes counts unsigned, and `replicas - 1` would then be an error.
fn signed(value: &Value) -> cel::Value {
    match value {
        Value::Null => cel::Value::Null,
        Value::Bool(truth) => cel::Value::Bool(*truth),
        Value::Number(number) => {
            number.as_i64().map_or(cel::Value::Float(number.as_f64().unwrap_or_default()), cel::Value::Int)
        }
        Value::String(text) => text.clone().into(),
        Value::Array(items) => items.iter().map(signed).collect::<Vec<_>>().into(),
        Value::Object(fields) => {
            fields.iter().map(|(key, it)| (key.clone(), signed(it))).collect::<HashMap<_, _>>().into()
        }
    }
}

/// Without an object it only checks the expression. One that cannot be evaluated yet, as for a missing field, waits.
fn evaluate(expression: &str, object: Option<&Value>) -> Result<Health, String> {
    let program = cel::Program::compile(expression).map_err(|error| excerpt(&error.to_string(), 300))?;
    let Some(object) = object else { return Ok(Health::Current) };
    let mut context = cel::Context::default();
    for (name, value) in VARIABLES.map(|name| (name, &object[name])).into_iter().chain([("self", object)]) {
        context.add_variable_from_value(name, signed(value));
    }
    match program.execute(&context) {
        Ok(cel::Value::Bool(true)) => Ok(Health::Current),
        Ok(cel::Value::Bool(false)) => Ok(Health::InProgress(format!("`{}` is false", excerpt(expression, 200)))),
        Ok(_) => Err("it gives neither true nor false".into()),
        Err(error @ cel::ExecutionError::UndeclaredReference(_)) => Err(error.to_string()),
        Err(error @ cel::ExecutionError::NoSuchKey(_)) => Ok(Health::InProgress(error.to_string())),
        // The library's words may quote the object's values.
        Err(_) => Ok(Health::InProgress(format!("`{}` cannot be evaluated on it", excerpt(expression, 200)))),
    }
}

fn evaluate_guarded(expression: &str, object: Option<&Value>) -> Result<Health, Fault> {
    let result = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(PARSER_STACK);
        thread.spawn_scoped(scope, || evaluate(expression, object)).ok()?.join().ok()
    });
    result
        .unwrap_or_else(|| Err("it cannot be evaluated".into()))
        .map_err(|why| Fault::Invalid(format!("wait.cel: {why}")))
}

impl Wait {
    async fn look(&self, site: &Site) -> Result<(ObjectRef, Health), Fault> {
        let WaitFor { api_version, kind, namespace, name, condition, cel } = &self.0;
        let subject = ObjectRef::new(kind, &namespace.as_deref().unwrap_or_default().into(), &name.into());
        let resource = match site.discovery.find(&site.api, api_version, kind).await {
            Err(error) if error.code() == Some(404) => return Ok((subject, Health::InProgress(error.to_string()))),
            result => result?,
        };
        if resource.namespaced && namespace.is_none() {
            return Err(Fault::Invalid(format!("wait.namespace: is missing, and a {kind} has one")));
        }
        let health =
            match (site.api.object(&resource.path(api_version, &subject.namespace, name)).await?, condition, cel) {
                (None, ..) => Health::InProgress("it does not exist".into()),
                (Some(object), Some(wanted), _) => health::condition(&object, wanted),
                (Some(object), _, Some(expression)) => evaluate_guarded(expression, Some(&object))?,
                (Some(object), ..) => health::of(&object),
            };
        Ok((subject, health))
    }
}

impl Action for Wait {
    fn preview<'a>(&'a mut self, outlook: &'a mut Outlook) -> BoxFuture<'a, Result<Preview, Fault>> {
        Box::pin(async move {
            self.0.cel.iter().try_for_each(|expression| evaluate_guarded(expression, None).map(drop))?;
            let Some(site) = &outlook.site else { return Ok(Preview::unseen()) };
            Ok(match self.look(site).await? {
                (subject, Health::Current) => Preview::saying(format!("waits for {subject}, which is ready now"), 0),
                (subject, Health::InProgress(why) | Health::Failed(why)) => {
                    Preview::saying(format!("waits for {subject}; at present {why}"), Preview::GUESS)
                }
            })
        })
    }

    fn advance<'a>(&'a mut self, context: &'a Context) -> Look<'a> {
        Box::pin(async move {
            match self.look(&context.site).await? {
                (subject, Health::Current) => Ok(done(format!("{subject} is ready"))),
                (subject, Health::InProgress(why)) => Ok(not_ready(subject, why)),
                (subject, Health::Failed(why)) => Err(Fault::Permanent(why).about(&subject)),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_expression_holds_waits_or_is_refused() {
        let object = json!({"metadata": {"generation": 2}, "status": {"seen": 2, "conditions": [{"type": "Ready"}]}});
        let judge = |expression: &str| evaluate_guarded(expression, Some(&object));
        assert_eq!(judge("status.seen == self.metadata.generation && status.seen - 1 >= 1"), Ok(Health::Current));
        assert_eq!(judge("status.conditions.exists(it, it.type == 'Ready')"), Ok(Health::Current));
        for waits in ["status.seen > 2", "status.later == 1", "spec.replicas == 1"] {
            assert!(matches!(judge(waits), Ok(Health::InProgress(_))), "{waits}");
        }
        for wrong in ["status.seen", "staus.seen == 1", "1 +", "", &"(".repeat(1000)] {
            assert!(matches!(judge(wrong), Err(Fault::Invalid(_))), "{wrong}");
        }
    }
}
