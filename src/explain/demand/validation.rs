//! Refuses the requests and limits that the API server would refuse.

use super::{Amounts, HUGE_PAGES, Resources, Scalar, Spec, Status, is_huge_pages};
use crate::error::{Error, Result};
use crate::explain::placement::{is_extended, require};
use crate::model::name::check_key;
use crate::model::quantity::{self, Milli, ONE};

const COMPUTE: [&str; 2] = ["cpu", "memory"];

impl Spec {
    pub fn validate(&self) -> Result<()> {
        for (list, containers) in [
            ("initContainers", &self.init_containers),
            ("containers", &self.containers),
        ] {
            for (index, container) in containers.iter().enumerate() {
                self.validate_container(&container.resources)
                    .map_err(|error| error.at(format!("spec.{list}[{index}].resources")))?;
            }
        }
        let overhead = Resources {
            limits: self.overhead.clone(),
            ..Resources::default()
        };
        self.validate_container(&overhead)
            .map_err(|error| error.at("spec.overhead"))?;
        self.validate_whole_pod()
            .map_err(|error| error.at("spec.resources"))
    }

    fn validate_container(&self, resources: &Resources) -> Result<()> {
        resources.names().try_for_each(|name| check_name(name))?;
        check_amounts(resources, resources.has_compute())?;
        let mut declared = Vec::from_iter(self.resource_claims.iter().map(|claim| &claim.name));
        declared.sort();
        for super::Claim { name } in &resources.claims {
            let is_declared = declared.binary_search(&name).is_ok();
            let problem = format_args!("the claim {name:?} is not in spec.resourceClaims");
            require(is_declared, problem, "add it there, or remove it here")?;
        }
        Ok(())
    }

    fn validate_whole_pod(&self) -> Result<()> {
        let pod = &self.resources;
        let problem = "a whole pod cannot have claims";
        require(pod.claims.is_empty(), problem, "move them to a container")?;
        // A pod that has limits takes its missing requests from its containers.
        let inherits =
            !pod.limits.is_empty() && self.all_containers().any(|it| it.resources.has_compute());
        check_amounts(pod, pod.has_compute() || inherits)?;
        let containers = self.container_sizing(&Status::default());
        for resource in pod.names() {
            let is_shared = COMPUTE.contains(&resource.as_str()) || is_huge_pages(resource);
            let problem = format_args!("{resource} cannot be set for a whole pod");
            require(is_shared, problem, "move it to a container")?;
            let limit = amount(&pod.limits, resource)?;
            let budget = amount(&pod.requests, resource)?.or(limit);
            require(
                budget.is_none_or(|budget| containers.request(resource) <= budget),
                format_args!("the containers together request more {resource} than the pod has"),
                "raise the pod's amount, or lower the containers' requests",
            )?;
            for (index, container) in self.containers.iter().enumerate() {
                let own = amount(&container.resources.limits, resource)?;
                require(
                    limit.is_none() || own <= limit,
                    format_args!("the limit for {resource} is below that of containers[{index}]"),
                    "raise the pod's limit, or lower the container's",
                )?;
            }
        }
        Ok(())
    }
}

impl Resources {
    fn has_compute(&self) -> bool {
        COMPUTE.iter().any(|resource| self.has(resource))
    }
}

fn check_name(resource: &str) -> Result<()> {
    check_key(resource)?;
    let is_known = if is_extended(resource) {
        // A quota names it with this prefix.
        !resource.starts_with("requests.") && check_key(&format!("requests.{resource}")).is_ok()
    } else {
        resource.contains('/')
            || COMPUTE.contains(&resource)
            || resource == "ephemeral-storage"
            || is_huge_pages(resource)
    };
    require(
        is_known,
        format_args!("{resource:?} is not a resource of containers"),
        "use cpu, memory, ephemeral-storage, hugepages-SIZE, or a name with its domain, such as example.com/gpu",
    )
}

fn amount(amounts: &Amounts, resource: &str) -> Result<Option<Milli>> {
    let read = |Scalar(text): &Scalar| {
        quantity::parse(text).ok_or_else(|| {
            Error::config(format!("{resource}: {text:?} is not a quantity"))
                .fix("write a number with an optional suffix, such as 500m or 2Gi")
        })
    };
    amounts.get(resource).map(read).transpose()
}

fn check_amounts(resources: &Resources, has_compute: bool) -> Result<()> {
    for resource in resources.names() {
        let limit = amount(&resources.limits, resource)?;
        let request = amount(&resources.requests, resource)?;
        let request = request.or(limit).unwrap_or_default();
        require(
            limit == Some(request) || !(is_extended(resource) || is_huge_pages(resource)),
            format_args!("{resource} cannot be overcommitted"),
            "set its limit to the same amount as its request",
        )?;
        require(
            limit.is_none_or(|limit| request <= limit),
            format_args!("the request for {resource} is above its limit"),
            "lower the request, or raise the limit",
        )?;
        let is_whole = request % ONE == 0 || !is_extended(resource);
        let problem = format_args!("{resource} cannot be divided");
        require(is_whole, problem, "ask for a whole number")?;
        if let Some(size) = resource.strip_prefix(HUGE_PAGES) {
            let page = quantity::parse(size).filter(|page| *page > 0 && page % ONE == 0);
            require(
                page.is_some_and(|page| super::as_scheduled(resource, request) % page == 0),
                format_args!("the amount of {resource} is not a whole number of pages"),
                "name the page size, as in hugepages-2Mi, and ask for a multiple of it",
            )?;
            let problem = "huge pages need cpu or memory beside them";
            require(has_compute, problem, "add a request for one of the two")?;
        }
    }
    Ok(())
}
