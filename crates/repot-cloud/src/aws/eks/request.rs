//! The request that makes the clone of a managed node group.

use aws_sdk_eks::operation::create_nodegroup::builders::CreateNodegroupInputBuilder as Request;
use aws_sdk_eks::types::{LaunchTemplateSpecification, Nodegroup, NodegroupScalingConfig};
use repot_core::cloud::Cloning;

use super::{Recipe, view};
use crate::aws::labels::Renaming;
use crate::aws::tags;

/// The copy of the old group's launch template.
pub(super) struct OwnTemplate {
    pub id: String,
    pub names_instance_type: bool,
}

pub(super) fn clone_of(
    old: &Nodegroup,
    (name, cloning, recipe): (&str, &Cloning, Recipe),
    subnets: Vec<String>,
    template: Option<OwnTemplate>,
) -> Request {
    let renaming = Renaming { old: &cloning.owner.cloned_from, new: name };
    let (labels, sizes) = (view::own_labels(old), view::limits(old).of_clone(cloning, 1));
    let mut tags = tags::inherited(&view::tags(old), renaming, &renaming.changes(&labels));
    tags.extend(tags::owner_tags(&cloning.owner));
    let labels = renaming.apply(&labels).iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    let scaling = NodegroupScalingConfig::builder().min_size(sizes.min).desired_size(sizes.desired);
    let types = cloning.target.instance_type.clone().map(|it| vec![it]).or(old.instance_types.clone());
    // EKS refuses to be told what the template says, although Describe shows it.
    let types = types.filter(|types| !types.is_empty() && !template.as_ref().is_some_and(|it| it.names_instance_type));
    let request = match template {
        Some(copy) => {
            Request::default().launch_template(LaunchTemplateSpecification::builder().id(copy.id).version("1").build())
        }
        None => Request::default().set_disk_size(old.disk_size).set_remote_access(old.remote_access.clone()),
    };
    request
        .set_cluster_name(old.cluster_name.clone())
        .nodegroup_name(name)
        .client_request_token(cloning.token.as_str())
        .set_version(recipe.version)
        .set_release_version(recipe.release)
        .set_ami_type(recipe.ami_type.as_deref().map(Into::into))
        .set_instance_types(types)
        .scaling_config(scaling.max_size(sizes.max.max(1)).build())
        .set_subnets(Some(subnets))
        .set_labels(Some(labels))
        .set_tags(Some(tags.into_iter().collect()))
        .set_taints(old.taints.clone().filter(|taints| !taints.is_empty()))
        .set_node_role(old.node_role.clone())
        .set_capacity_type(old.capacity_type.clone())
        .set_node_repair_config(old.node_repair_config.clone())
        .set_update_config(old.update_config.clone().filter(|_| cloning.temporary.is_none()))
        .set_warm_pool_config(old.warm_pool_config.clone().filter(|_| cloning.temporary.is_none()))
}
