//! What recovery may need to know, and is too slow to find out in every pass.

use std::net::SocketAddr;

use crate::host::systemd::Process;
use crate::model::effective::Effective;
use crate::model::endpoint::CriSocket;
use crate::model::spec::{Base, Files, NodeSpec};
use crate::pass::Answer;
use crate::pass::vet::Vetted;
use crate::preflight::pods::Load;

pub type Asking<T> = Result<T, Box<Question>>;

pub enum Question {
    /// What must go from `files` for the kubelet to start?
    Rescue {
        files: Files,
        proved: Files,
    },
    /// What are this node's files over this base, and does the kubelet accept them?
    Render(Box<NodeSpec>, Base),
    /// What runs on the node?
    Load(CriSocket, Effective),
    /// Does the runtime answer?
    Runtime(CriSocket),
    CauseOfExit,
    /// Does this kubelet stay healthy, and reach the cluster?
    StaysHealthy(Process, Option<SocketAddr>),
}

/// Each is `None`, or empty, until its question has been asked.
#[derive(Default)]
pub struct Replies {
    pub rescues: Vec<([Files; 2], Vetted)>,
    pub rendered: Option<Vetted>,
    pub load: Option<Answer<Load>>,
    pub has_runtime: Option<bool>,
    pub cause_of_exit: Option<String>,
    pub stays_healthy: Option<bool>,
}

impl Replies {
    pub(super) fn rescue(&self, files: &Files, proved: &Files) -> Asking<Vetted> {
        let is_it = |asked: &[Files; 2]| asked.each_ref() == [files, proved];
        match self.rescues.iter().find(|(asked, _)| is_it(asked)) {
            Some((_, rescued)) => Ok(rescued.clone()),
            None => Err(Box::new(Question::Rescue {
                files: files.clone(),
                proved: proved.clone(),
            })),
        }
    }
}
