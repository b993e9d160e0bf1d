//! What a clone would go on using of the CloudFormation stack that made the old pool.

use repot_core::cloud::Design;

use super::Aws;
use super::ec2::Element;
use super::failure::{Failure, unless};
use super::tags::{self, Tags};
use crate::CloudError;

/// A kind, such as `role`, and a name or ID.
pub(super) type Need = (&'static str, String);

pub(super) fn role(arn: &str) -> Need {
    ("role", name_in(arn))
}

fn name_in(arn: &str) -> String {
    arn.rsplit(['/', ':']).next().unwrap_or(arn).into()
}

pub(super) fn needs_of(template: &Element) -> Vec<Need> {
    let profile = template.text("iamInstanceProfile/arn").or(template.text("iamInstanceProfile/name"));
    let attached = template.items("networkInterfaceSet").flat_map(|interface| interface.items("groupSet"));
    let groups = template.items("securityGroupIdSet").chain(attached).map(|it| ("security group", it.text.clone()));
    let placement = template.text("placement/groupName").map(|name| ("placement group", name.to_owned()));
    profile.map(|arn| ("instance profile", name_in(arn))).into_iter().chain(groups).chain(placement).collect()
}

impl Aws {
    pub(super) async fn find_borrowed(
        &self,
        (name, tags): (&str, &Tags),
        mut needs: Vec<Need>,
        design: &mut Design,
    ) -> Result<(), CloudError> {
        needs.sort();
        needs.dedup();
        let Some(stack) = tags::stack(tags) else {
            let unknown = "whether removing the old pool from its tool also removes its role or security groups";
            design.not_checked.extend(tags::keeper(name, tags).map(|_| unknown.into()));
            return Ok(());
        };
        match self.parts_of(&stack).await {
            Ok(parts) => needs.retain(|(_, name)| parts.contains(name)),
            Err(failure) if failure.is_denial() => {
                let words = format!("which of its role and security groups are the stack {stack}'s: {}", failure.error);
                design.not_checked.push(words);
            }
            Err(failure) => return Err(failure.into()),
        }
        design.borrowed = needs.into_iter().map(|(kind, name)| format!("{kind} {name}")).collect();
        Ok(())
    }

    async fn parts_of(&self, stack: &str) -> Result<Vec<String>, Failure> {
        let (mut parts, mut next) = (Vec::new(), None::<String>);
        loop {
            let parameters: Vec<_> =
                [("StackName", stack)].into_iter().chain(next.as_deref().map(|it| ("NextToken", it))).collect();
            let page = self.query(("cloudformation", "2010-05-15"), "ListStackResources", &parameters).await;
            // That is its word for a stack that does not exist.
            let page = unless(&["ValidationError"], page)?.unwrap_or_default();
            let listed = page.items("ListStackResourcesResult/StackResourceSummaries");
            parts.extend(listed.filter_map(|part| part.text("PhysicalResourceId")).map(str::to_owned));
            match page.text("ListStackResourcesResult/NextToken").filter(|token| Some(*token) != next.as_deref()) {
                Some(token) => next = Some(token.into()),
                None => return Ok(parts),
            }
        }
    }
}
