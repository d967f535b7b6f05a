//! What a command that changes the node reports.

use serde::Serialize;

use super::{Answer, Done, Pass, Plan};
use crate::error::{Error, Result};
use crate::marks::Marks;
use crate::model::name::NodeName;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// In a dry run, whether a real one would change anything.
    pub changed: bool,
    pub node_name: NodeName,
    pub dry_run: bool,
    pub restarted: bool,
    pub diff: String,
    /// What could not be proved of a restart.
    pub unproved: Vec<String>,
    #[serde(skip)]
    pub failure: Option<Error>,
}

impl Outcome {
    pub fn unchanged(node_name: NodeName, dry_run: bool) -> Self {
        Self {
            changed: false,
            node_name,
            dry_run,
            restarted: false,
            diff: String::new(),
            unproved: Vec::new(),
            failure: None,
        }
    }

    pub fn succeeded(self) -> Result<Self> {
        self.failure.clone().map_or(Ok(self), Err)
    }
}

impl Pass {
    /// All that the plan changes on disk.
    pub fn diff(&self) -> String {
        let disk = &self.observed.facts.disk;
        match &self.plan {
            Plan::Refuse(..) => String::new(),
            Plan::Write(writes) => disk.diff(&writes.disk),
            Plan::Hold(_, change, _) | Plan::Restart(_, change) => {
                let version = self
                    .observed
                    .starts_another_kubelet()
                    .then(|| self.observed.diff_of_versions());
                version.unwrap_or_default() + &disk.diff(&change.disk)
            }
        }
    }

    /// The pods that the plan evicts, or `None` if it has no drain.
    pub fn pods_to_evict(&self) -> Option<Vec<String>> {
        let Plan::Restart(_, change) = &self.plan else {
            return None;
        };
        let load = change.drain.and(self.observed.load.given())?;
        Some(load.movable.iter().map(|(_, name)| name.clone()).collect())
    }

    /// The outcome of a dry run. It shows a change that is held back, and says why it is.
    pub fn preview(&self) -> Outcome {
        match &self.plan {
            Plan::Refuse(_, error) => return self.failed(error, true),
            Plan::Hold(_, _, reason) => tracing::warn!("{reason}"),
            Plan::Write(_) | Plan::Restart(..) => {}
        }
        let base = &self.plan.writes().state.base;
        let marked = self.observed.facts.node().zip(self.observed.marked_spec());
        let marks = marked.map(|(node, spec)| Marks::plan(node, spec, base, &self.marks));
        self.made(marks.is_some_and(|marks| !marks.is_empty()), true)
    }

    /// A change that is in force counts, even if the cluster could not be told of it afterwards.
    pub fn outcome(&self, done: Done) -> Outcome {
        let executed = match (&self.plan, &done.executed) {
            (Plan::Refuse(_, error) | Plan::Hold(_, _, error), _) | (_, Err(error)) => {
                return self.failed(error, false);
            }
            (_, Ok(executed)) => executed,
        };
        let failure = match &self.observed.facts.cluster {
            Answer::Failed(error) => Some(
                error
                    .clone()
                    .at("the files are in place, but the Node's labels were not looked at"),
            ),
            _ => done.published.failure,
        };
        Outcome {
            unproved: executed.gaps.unproved.clone(),
            failure,
            ..self.made(done.published.marked || executed.registered, false)
        }
    }

    fn made(&self, changes_the_node: bool, dry_run: bool) -> Outcome {
        let restarted = matches!(self.plan, Plan::Hold(..) | Plan::Restart(..));
        let diff = self.diff();
        Outcome {
            changed: restarted || changes_the_node || !diff.is_empty(),
            restarted,
            diff,
            ..Outcome::unchanged(self.observed.facts.comparer.name.clone(), dry_run)
        }
    }

    fn failed(&self, error: &Error, dry_run: bool) -> Outcome {
        Outcome {
            failure: Some(error.clone()),
            ..Outcome::unchanged(self.observed.facts.comparer.name.clone(), dry_run)
        }
    }
}
