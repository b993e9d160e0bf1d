//! Generated pods, as a person would write them: the API server has yet to fill in its defaults.

use serde_json::{Value, json};

use super::dice::Dice;
use super::scene::{CLAIMS, GPU, HOST, NAMESPACES, NODES, REGION, SHARED_CLAIMS, Scene, ZONE, overhead};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const APPS: [&str; 3] = ["db", "web", "cache"];
/// No resident belongs to it.
const NEW_APP: &str = "fresh";
const TOPOLOGY_KEYS: [&str; 4] = [HOST, ZONE, ZONE, "rack"];

struct Draft<'a> {
    scene: &'a str,
    dice: &'a mut Dice,
    pod: Value,
}

/// A pod with few rules, so that one rule seldom hides another.
pub fn probe(scene: &Scene, dice: &mut Dice) -> Value {
    let app = dice.pick(&["db", "web", "cache", NEW_APP]);
    let mut draft = Draft::new(&scene.name, dice, app);
    let rules = [
        Draft::node_selector,
        Draft::node_affinity,
        Draft::tolerations,
        Draft::requests,
        Draft::host_port,
        Draft::affinity,
        Draft::anti_affinity,
        Draft::spread,
        Draft::volumes,
    ];
    let first = draft.dice.below(rules.len());
    for (index, rule) in rules.into_iter().enumerate() {
        if index == first || draft.dice.percent(12) {
            rule(&mut draft);
        }
    }
    draft.pod
}

/// A pod that is on its node already, whether or not the scheduler would have put it there.
pub fn resident(scene: &str, node: &str, dice: &mut Dice) -> Value {
    let app = dice.pick(&APPS);
    let mut draft = Draft::new(scene, dice, app);
    if draft.dice.percent(40) {
        draft.requests();
    }
    if draft.dice.percent(30) {
        draft.host_port();
    }
    if draft.dice.percent(12) {
        draft.require("podAntiAffinity", &[HOST, HOST, "rack"]);
    }
    if draft.dice.percent(35) {
        draft.mount(&SHARED_CLAIMS);
    }
    draft.pod["spec"]["nodeName"] = node.into();
    draft.pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    draft.pod
}

/// A resident that keeps pods of its own version off its node.
pub fn loner(scene: &str, node: &str, dice: &mut Dice) -> Value {
    let mut pod = resident(scene, node, dice);
    let term = json!({"topologyKey": HOST, "labelSelector": {}, "matchLabelKeys": ["version"]});
    pod["metadata"]["labels"]["version"] = "v1".into();
    pod["spec"]["affinity"] = json!({"podAntiAffinity": {REQUIRED: [term]}});
    pod
}

pub fn container(name: &str) -> Value {
    json!({"name": name, "image": "app"})
}

pub fn clause(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

impl<'a> Draft<'a> {
    fn new(scene: &'a str, dice: &'a mut Dice, app: &str) -> Self {
        let mut pod = json!({
            "metadata": {"name": "draft", "namespace": "default", "labels": {"app": app}},
            "spec": {"containers": [container("main")], "restartPolicy": "Never", "automountServiceAccountToken": false},
        });
        dice.maybe(35, &mut pod["metadata"], "namespace", &NAMESPACES.map(|(name, _)| name));
        dice.maybe(80, &mut pod["metadata"]["labels"], "version", &["v1", "v2"]);
        Self { scene, dice, pod }
    }

    fn node_selector(&mut self) {
        let choices = [json!({"disk": "ssd"}), json!({ZONE: "a"}), json!({"disk": "hdd", REGION: "east"})];
        self.pod["spec"]["nodeSelector"] = self.dice.pick(&choices);
    }

    fn node_affinity(&mut self) {
        let terms = self.dice.few(|dice| {
            let node = format!("{}-n{}", self.scene, dice.below(NODES));
            let by_name = clause("metadata.name", dice.pick(&["In", "NotIn"]), &[&node]);
            match dice.below(10) {
                0 => json!({}),
                1 | 2 => json!({"matchFields": [by_name]}),
                3 => json!({"matchFields": [by_name], "matchExpressions": [node_clause(dice)]}),
                _ => json!({"matchExpressions": dice.few(node_clause)}),
            }
        });
        self.pod["spec"]["affinity"]["nodeAffinity"] = json!({REQUIRED: {"nodeSelectorTerms": terms}});
    }

    fn tolerations(&mut self) {
        let tolerations = self.dice.few(|dice| {
            let mut toleration = dice.pick(&[
                json!({"operator": "Exists"}),
                json!({"key": "dedicated", "operator": "Exists"}),
                json!({"key": "dedicated", "operator": "Equal", "value": "batch"}),
                json!({"key": "dedicated", "value": "ingress"}),
                json!({"key": "dedicated"}),
                json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}),
            ]);
            dice.maybe(50, &mut toleration, "effect", &["NoSchedule", "NoExecute"]);
            toleration
        });
        self.pod["spec"]["tolerations"] = tolerations.into();
    }

    fn requests(&mut self) {
        let (dice, spec) = (&mut *self.dice, &mut self.pod["spec"]);
        if dice.percent(20) {
            // The containers must ask for no more than the whole pod.
            let amounts = dice.pick(&[json!({"cpu": "2"}), json!({"memory": "3Gi"})]);
            spec["resources"] = json!({dice.pick(&["requests", "limits"]): amounts});
            dice.maybe(40, &mut spec["containers"][0], "resources", &[json!({"requests": {"cpu": "250m"}})]);
        } else {
            let mut sized = |name| {
                let mut container = container(name);
                container["resources"] = requirements(dice);
                container
            };
            let (main, mut init) = (["main", "second"].map(&mut sized), ["one", "two", "three"].map(&mut sized));
            init.iter_mut().for_each(|container| dice.maybe(40, container, "restartPolicy", &["Always"]));
            spec["containers"] = main[..dice.pick(&[1, 1, 2])].into();
            spec["initContainers"] = init[..dice.pick(&[0, 0, 1, 2, 3])].into();
        }
        if dice.percent(20) {
            (spec["runtimeClassName"], spec["overhead"]) = ("sandbox".into(), overhead());
        }
    }

    fn host_port(&mut self) {
        let (dice, spec) = (&mut *self.dice, &mut self.pod["spec"]);
        let mut port = json!({"containerPort": dice.pick(&[53, 53, 443])});
        dice.maybe(40, &mut port, "protocol", &["TCP", "UDP", "UDP"]);
        dice.maybe(60, &mut port, "hostIP", &["0.0.0.0", "10.0.0.1", "10.0.0.2"]);
        match dice.below(5) {
            0 => spec["hostNetwork"] = true.into(),
            1 => {}
            _ => port["hostPort"] = port["containerPort"].clone(),
        }
        if dice.percent(25) && spec["initContainers"].is_null() {
            let mut early = container("early");
            early["ports"] = json!([port]);
            dice.maybe(50, &mut early, "restartPolicy", &["Always"]);
            spec["initContainers"] = json!([early]);
        } else {
            spec["containers"][0]["ports"] = json!([port]);
        }
    }

    fn affinity(&mut self) {
        self.require("podAffinity", &TOPOLOGY_KEYS);
    }

    fn anti_affinity(&mut self) {
        self.require("podAntiAffinity", &TOPOLOGY_KEYS);
    }

    fn require(&mut self, affinity: &str, keys: &[&str]) {
        let terms = self.dice.few(|dice| {
            let mut term = about_pods(dice.pick(keys), dice, &["matchLabelKeys", "mismatchLabelKeys"]);
            dice.maybe(20, &mut term, "namespaces", &[json!(["shop"]), json!(["default", "lab"])]);
            dice.maybe(20, &mut term, "namespaceSelector", &[json!({}), json!({"matchLabels": {"team": "red"}})]);
            term
        });
        self.pod["spec"]["affinity"][affinity] = json!({REQUIRED: terms});
    }

    fn spread(&mut self) {
        let mut constraints = self.dice.few(|dice| {
            let mut spread = about_pods(dice.pick(&TOPOLOGY_KEYS), dice, &["matchLabelKeys"]);
            spread["maxSkew"] = dice.pick(&[1, 1, 1, 2]).into();
            spread["whenUnsatisfiable"] = if dice.percent(10) { "ScheduleAnyway" } else { "DoNotSchedule" }.into();
            if spread["whenUnsatisfiable"] == "DoNotSchedule" {
                dice.maybe(30, &mut spread, "minDomains", &[2, 3, 4, 5]);
            }
            dice.maybe(40, &mut spread, "nodeAffinityPolicy", &["Honor", "Ignore", "Ignore"]);
            dice.maybe(40, &mut spread, "nodeTaintsPolicy", &["Honor", "Honor", "Ignore"]);
            spread
        });
        constraints.dedup_by_key(|spread| spread["topologyKey"].clone());
        self.pod["spec"]["topologySpreadConstraints"] = constraints.into();
        if self.dice.percent(35) {
            self.node_selector();
        }
    }

    fn volumes(&mut self) {
        self.mount(&CLAIMS);
    }

    fn mount(&mut self, claims: &[&str]) {
        let (first, second) = (self.dice.pick(claims), self.dice.pick(claims));
        let second = if first == "twice" { Some(first) } else { self.dice.percent(30).then_some(second) };
        let volume = |(name, claim)| json!({"name": name, "persistentVolumeClaim": {"claimName": format!("{}-{claim}", self.scene)}});
        self.pod["spec"]["volumes"] =
            ["data", "logs"].into_iter().zip([first].into_iter().chain(second)).map(volume).collect();
        self.pod["metadata"]["namespace"] = "default".into();
    }
}

fn node_clause(dice: &mut Dice) -> Value {
    match dice.pick(&["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]) {
        operator @ ("In" | "NotIn") => clause(ZONE, operator, dice.pick(&[&["a"][..], &["b", "c"]])),
        operator @ ("Gt" | "Lt") => clause("cores", operator, &[dice.pick(&["4", "8", "10"])]),
        operator => clause(dice.pick(&["rack", "disk"]), operator, &[]),
    }
}

/// What affinity terms and spread constraints have in common.
fn about_pods(topology_key: &str, dice: &mut Dice, narrowings: &[&str]) -> Value {
    let app = dice.pick(&APPS);
    let selector = match dice.below(12) {
        0 => return json!({"topologyKey": topology_key}),
        1 => json!({}),
        2 => json!({"matchExpressions": [clause("app", "NotIn", &[app])]}),
        3 | 4 => json!({"matchExpressions": [clause("app", "In", &[app, NEW_APP])]}),
        5 => json!({"matchExpressions": [clause("app", "In", &[NEW_APP])]}),
        6 => json!({"matchExpressions": [clause("app", "Exists", &[])]}),
        _ => json!({"matchLabels": {"app": app}}),
    };
    let mut term = json!({"topologyKey": topology_key, "labelSelector": selector});
    let narrowing = dice.pick(narrowings);
    dice.maybe(30, &mut term, narrowing, &[json!(["version"])]);
    term
}

fn requirements(dice: &mut Dice) -> Value {
    let mut resources = json!({});
    for (name, amounts, most) in [
        ("cpu", ["250m", "0.5", "1"], "2"),
        ("memory", ["512Mi", "1G", "1.5Gi"], "3Gi"),
        ("ephemeral-storage", ["1Gi", "4e9", "6Gi"], "8Gi"),
    ] {
        match dice.below(12) {
            0..4 => resources["requests"][name] = dice.pick(&amounts).into(),
            4 => resources["limits"][name] = dice.pick(&amounts).into(),
            5 => {
                (resources["requests"][name], resources["limits"][name]) =
                    (dice.pick(&["0", amounts[0]]).into(), most.into())
            }
            _ => {}
        }
    }
    if dice.percent(12) {
        resources["limits"][GPU] = "1".into();
    }
    resources
}
