//! What a bootstrap token is good for. Its groups say so, and the API server stamps those on each request.

use crate::model::name::NodeName;

/// The controller decides this group's requests. `packaging/cluster.yaml` binds the rights of a join to it.
const ADMITTED: &str = "system:bootstrappers:nodereg";
const POOL: &str = "system:bootstrappers:nodereg:pool:";
const NODE: &str = "system:bootstrappers:nodereg:node:";
/// kube-controller-manager approves any name for this group.
const KUBEADMS: &str = "system:bootstrappers:kubeadm:default-node-token";

pub const TOKEN_USER: &str = "system:bootstrap:";

/// Starts the name of the Lease in kube-system that records the one use of a node's token. The token's ID follows.
pub const USE_PREFIX: &str = "nodereg-token-";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Grant {
    /// Whether nodereg's controller decides on its requests.
    pub needs_admission: bool,
    /// Whether its holder can become any node.
    pub is_unrestricted: bool,
    pub pool: Option<String>,
    /// The only name that it is for. It then works once.
    pub node: Option<String>,
}

impl Grant {
    pub fn groups_for(pool: Option<&str>, node: Option<&NodeName>) -> Vec<String> {
        let pool = pool.map(|pool| format!("{POOL}{pool}"));
        // A group can have no dot, and a name no colon.
        let node = node.map(|node| format!("{NODE}{}", node.as_str().replace('.', ":")));
        [Some(ADMITTED.to_owned()), pool, node]
            .into_iter()
            .flatten()
            .collect()
    }

    /// A token that names several pools or nodes is good for none.
    pub fn of(groups: &[String]) -> Self {
        let named = |prefix: &str| {
            let names =
                Vec::from_iter(groups.iter().filter_map(|group| group.strip_prefix(prefix)));
            (!names.is_empty()).then(|| names.join(" and "))
        };
        let is_unrestricted = groups.iter().any(|group| group == KUBEADMS);
        Self {
            needs_admission: !is_unrestricted && groups.iter().any(|group| group == ADMITTED),
            is_unrestricted,
            pool: named(POOL),
            node: named(NODE).map(|name| name.replace(':', ".")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grant_survives_as_groups_and_kubeadms_group_ends_all_limits() {
        let mut groups = Grant::groups_for(Some("gpu"), Some(&"a.example.com".parse().unwrap()));
        let grant = Grant::of(&groups);
        assert!(!groups.concat().contains('.') && grant.needs_admission && !grant.is_unrestricted);
        assert_eq!(
            [grant.pool.unwrap(), grant.node.unwrap()],
            ["gpu", "a.example.com"]
        );

        groups.extend([KUBEADMS.to_owned(), format!("{POOL}batch")]);
        let grant = Grant::of(&groups);
        assert!(grant.is_unrestricted && !grant.needs_admission);
        assert_eq!(grant.pool.unwrap(), "gpu and batch");
    }
}
