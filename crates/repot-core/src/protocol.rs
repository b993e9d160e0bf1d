//! What the planner asks for, and what it is told in return.

use std::sync::Arc;

use repot_api::cloud::{PoolId, PoolPlan};
use repot_api::journal::{JournalPageSpec, Method};
use repot_api::marks::{ExtraMark, SpareMark};
use repot_api::migration::{ConditionCheck, Placeholders};
use repot_api::{Finding, Name, ObjectRef, Span, Time};

use crate::cloud::{self, Vacancy};
use crate::model::{Key, Node, NodeControls, NodeRules, Part, Pod, PodSpec};
use crate::tidb::{Endpoint, Order, PdReport, Role};

#[derive(Debug, Default)]
pub struct Plan {
    pub actions: Vec<Request<Action>>,
    pub probes: Vec<Request<Probe>>,
    /// When to plan again if nothing happens meanwhile.
    pub wake_at: Option<Time>,
    /// The moves that have just ended, with how long each took.
    pub finished: Vec<(Method, Span)>,
}

/// Handed back with its result.
#[derive(Clone, Debug)]
pub struct Request<T> {
    pub run: Name,
    pub run_uid: Name,
    /// Results that were asked for before the run was last reloaded are dropped.
    pub epoch: u64,
    pub asked_at: Time,
    pub what: T,
}

/// One write. Each carries a precondition, so repeating it or landing late does no harm.
#[derive(Clone, Debug)]
pub enum Action {
    /// Creates the page, or replaces it if it is still at the resource version that it names.
    Record(Page),
    /// Patches the node if it is still at its resource version.
    Mark {
        node: Arc<Node>,
        controls: NodeControls,
    },
    /// Evicts the guard's pod, by UID, if the guard holds on an uncached read.
    Evict(Guard),
    /// Drops the pod's `pod-template-hash` label and notes it, if the pod is still at its resource version.
    Release {
        pod: Arc<Pod>,
        mark: SpareMark,
        landing: Name,
    },
    /// Undoes a release.
    Restore {
        pod: Arc<Pod>,
        mark: SpareMark,
    },
    CreatePlaceholder(Box<Placeholder>),
    RemovePlaceholder(Arc<Pod>),
    /// Sends the order to the first of the endpoints that answers.
    Order {
        database: ObjectRef,
        /// The UID of the pod whose move it serves.
        mover: Name,
        endpoints: Vec<Endpoint>,
        order: Order,
    },
    /// Sets the part's replica count and its mark in one patch, if its object is still at its resource version.
    Scale {
        part: Arc<Part>,
        replicas: u32,
        mark: Option<ExtraMark>,
    },
    /// Its outcome is `Stale` while the provider is at work. With a vacancy, it is sent only if that holds on an uncached look.
    Cloud {
        pool: PoolId,
        order: cloud::Order,
        vacancy: Option<Vacancy>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Page {
    pub spec: JournalPageSpec,
    /// `None` until the page exists.
    pub resource_version: Option<Name>,
}

/// A pod that asks for the room that a real pod will need.
#[derive(Clone, Debug)]
pub struct Placeholder {
    pub key: Key,
    pub like: Arc<PodSpec>,
    /// The real pod's rules, narrowed to the new pool and to where its volumes can attach.
    pub rules: NodeRules,
    /// Placeholders that share this value keep to separate nodes.
    pub apart: Option<Name>,
    pub settings: Placeholders,
}

/// The cached facts that an eviction rests on. The executor reads them afresh, and evicts only if they hold.
#[derive(Clone, Debug)]
pub struct Guard {
    pub pod: Arc<Pod>,
    /// The members that were counted as available.
    pub peers: Vec<Arc<Pod>>,
    /// How many of them the budgets could do without.
    pub may_lose: usize,
    /// Where the replacement is expected, unless it is there already.
    pub landing: Option<Arc<Node>>,
}

impl Guard {
    pub fn holds(&self, fresh_pod: impl Fn(&Key) -> Option<Arc<Pod>>, fresh_landing: Option<&Node>) -> bool {
        let fresh = |pod: &Pod| fresh_pod(&pod.key).filter(|fresh| fresh.uid == pod.uid);
        // Labels say who leads, and an unready pod may have been let past its budget.
        let unchanged = fresh(&self.pod)
            .is_some_and(|now| now.is_live() && now.labels == self.pod.labels && now.is_ready() == self.pod.is_ready());
        let lost = self.peers.iter().filter(|peer| !fresh(peer).is_some_and(|now| now.is_ready())).count();
        let lands = self.landing.as_ref().is_none_or(|node| fresh_landing.is_some_and(|now| now.schedules_like(node)));
        unchanged && lost <= self.may_lose && lands
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// With the object's new resource version, where there is one.
    Done(Name),
    /// A precondition or guard did not hold, or the object is gone. Nothing was changed.
    Stale,
    /// The server said no. Nothing was changed.
    Refused(String),
    /// No answer came. The write may have landed, or may yet.
    Unknown(String),
}

/// One read.
#[derive(Clone, Debug)]
pub enum Probe {
    /// The run's journal, uncached.
    Journal,
    /// A rehearsal of the run, which must be clear before it starts.
    Rehearsal,
    Health {
        pod: Arc<Pod>,
        check: Check,
    },
    /// Answered by the first of the endpoints that can.
    Pd {
        database: ObjectRef,
        endpoints: Vec<Endpoint>,
    },
    /// Every pod on these nodes, uncached.
    Occupants(Vec<Name>),
    Pool(PoolId),
}

#[derive(Clone, Debug)]
pub enum Check {
    Http {
        port: u16,
        path: String,
    },
    Condition(ConditionCheck),
    /// The component's own health endpoint. The answer is a [`Fact::Member`].
    Tidb(Endpoint),
}

#[derive(Clone, Debug)]
pub enum Fact {
    Journal(Vec<Page>),
    /// The blockers, and what is to become of each provider's pool.
    Rehearsal(Vec<Finding>, Vec<PoolPlan>),
    /// `None` if the provider says that there is no such pool.
    Pool(Option<Arc<cloud::Pool>>),
    Health(Verdict),
    Member(Verdict, Role),
    Pd(Arc<PdReport>),
    Occupants(Vec<Arc<Pod>>),
    /// The probe got no answer.
    Failed(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Pass,
    /// The application says that it is unwell.
    Fail(String),
    /// Nothing answered for the application, so its health is unknown.
    Unreachable(String),
}
