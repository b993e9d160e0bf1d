//! The wire forms of EC2 and SSM, and what they say of instance types and subnets.

use repot_core::model::Quantity;
use serde_json::{Value, json};

use super::Aws;
use super::failure::{Failure, unless};
use crate::{CloudError, escape};

/// A launch template, the deepest reply, has about ten levels.
const DEEPEST: usize = 32;

/// An XML element of a reply. It has no `Debug`, since it may hold user data.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Element {
    pub name: String,
    pub text: String,
    pub children: Vec<Element>,
}

impl Element {
    pub fn parse(xml: &str) -> Option<Self> {
        Self::of(roxmltree::Document::parse(xml).ok()?.root_element(), 0)
    }

    fn of(node: roxmltree::Node, depth: usize) -> Option<Self> {
        let children = node.children().filter(roxmltree::Node::is_element);
        let children = children.map(|child| if depth < DEEPEST { Self::of(child, depth + 1) } else { None });
        let children: Vec<Self> = children.collect::<Option<_>>()?;
        let text = node.text().filter(|_| children.is_empty()).unwrap_or_default();
        Some(Self { name: node.tag_name().name().into(), text: text.into(), children })
    }

    /// `path` is names with `/` between them.
    pub fn at(&self, path: &str) -> Option<&Self> {
        path.split('/').try_fold(self, |parent, name| parent.children.iter().find(|child| child.name == name))
    }

    pub fn text(&self, path: &str) -> Option<&str> {
        self.at(path).map(|element| element.text.as_str()).filter(|text| !text.trim().is_empty())
    }

    pub fn items(&self, path: &str) -> impl Iterator<Item = &Self> + use<'_> {
        self.at(path).into_iter().flat_map(|list| &list.children)
    }
}

/// What an instance type has.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Machine {
    pub cpu: Quantity,
    pub memory: Quantity,
    /// As EC2 writes them: `x86_64`, `arm64`.
    pub architectures: Vec<String>,
}

impl Aws {
    pub(super) async fn ec2<K: AsRef<str>, V: AsRef<str>>(
        &self,
        action: &str,
        parameters: &[(K, V)],
    ) -> Result<Element, Failure> {
        self.query(("ec2", "2016-11-15"), action, parameters).await
    }

    /// A form post that is answered in XML.
    pub(super) async fn query<K: AsRef<str>, V: AsRef<str>>(
        &self,
        (service, version): (&str, &str),
        action: &str,
        parameters: &[(K, V)],
    ) -> Result<Element, Failure> {
        let mut form = format!("Action={action}&Version={version}");
        for (key, value) in parameters {
            form += &format!("&{}={}", escape(key.as_ref()), escape(value.as_ref()));
        }
        let call = format!("{service}:{action}");
        self.post(service, &[("content-type", "application/x-www-form-urlencoded")], form, |response| {
            let reply = str::from_utf8(response.body()).ok().and_then(Element::parse);
            if response.status().is_success() {
                let reply = reply.filter(|reply| reply.name == format!("{action}Response"));
                return reply.ok_or_else(|| unreadable(&call));
            }
            let reply = reply.unwrap_or_default();
            let field = |name| {
                reply.at("Errors/Error").or(reply.at("Error")).and_then(|error| error.text(name)).unwrap_or_default()
            };
            Err(Failure::answered(&call, response.status().as_u16(), field("Code"), field("Message")))
        })
        .await
    }

    /// The value of an SSM parameter, or `None` if there is none of that name.
    pub(super) async fn parameter(&self, name: &str) -> Result<Option<String>, Failure> {
        const CALL: &str = "ssm:GetParameter";
        let headers = [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", "AmazonSSM.GetParameter")];
        let value = self.post("ssm", &headers, json!({"Name": name}).to_string(), |response| {
            let reply: Value = serde_json::from_slice(response.body()).unwrap_or_default();
            if response.status().is_success() {
                return reply["Parameter"]["Value"].as_str().map(str::to_owned).ok_or_else(|| unreadable(CALL));
            }
            let code = reply["__type"].as_str().and_then(|code| code.rsplit('#').next()).unwrap_or_default();
            let message = reply["message"].as_str().or(reply["Message"].as_str()).unwrap_or_default();
            Err(Failure::answered(CALL, response.status().as_u16(), code, message))
        });
        unless(&["ParameterNotFound", "ParameterVersionNotFound"], value.await)
    }

    /// Those of `subnets` that a temporary pool may use. It is an error if there is none.
    pub(super) async fn subnets_in(&self, subnets: &[String], zone: &str) -> Result<Vec<String>, CloudError> {
        let parameters: Vec<_> = (1..).zip(subnets).map(|(number, id)| (format!("SubnetId.{number}"), id)).collect();
        let reply = self.ec2("DescribeSubnets", &parameters).await?;
        let found = reply.items("subnetSet").filter(|subnet| subnet.text("availabilityZone") == Some(zone));
        let found: Vec<String> = found.filter_map(|subnet| subnet.text("subnetId")).map(Into::into).collect();
        if found.is_empty() { Err(CloudError::Refused(format!("the pool has no subnet in {zone}"))) } else { Ok(found) }
    }

    /// `None` if the region has no such type.
    pub(crate) async fn machine(&self, instance_type: &str) -> Result<Option<Machine>, CloudError> {
        let reply = self.ec2("DescribeInstanceTypes", &[("InstanceType.1", instance_type)]).await;
        let reply = unless(&["InvalidInstanceType"], reply)?.unwrap_or_default();
        let Some(found) = reply.items("instanceTypeSet").next() else { return Ok(None) };
        let number = |path| found.text(path).and_then(|text| text.parse::<i64>().ok()).unwrap_or_default();
        Ok(Some(Machine {
            cpu: Quantity::units(number("vCpuInfo/defaultVCpus")),
            memory: Quantity::units(number("memoryInfo/sizeInMiB").saturating_mul(1 << 20)),
            architectures: found.items("processorInfo/supportedArchitectures").map(|it| it.text.clone()).collect(),
        }))
    }
}

pub(super) fn unreadable(call: &str) -> Failure {
    CloudError::Passing(format!("{call}: the reply cannot be read")).into()
}
