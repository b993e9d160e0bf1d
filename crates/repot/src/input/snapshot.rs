//! A saved cluster: lists and single objects, in JSON or YAML, one after another.

mod from_json;
mod from_yaml;
mod info;
mod item;

pub use info::SnapshotInfo;
pub(crate) use item::describe;
use item::{Head, Item};
use repot_api::{Time, did_you_mean};
use repot_core::model::{Kind, Version};
use repot_core::wire;
use repot_core::world::{Delta, World};

use super::{Problem, Text, limits};

#[derive(Debug, Default)]
pub struct Snapshot {
    pub world: World,
    /// Known only if `repot snapshot` wrote the file.
    pub taken_at: Option<Time>,
}

#[derive(Default)]
struct Loader {
    snapshot: Snapshot,
    allows_gaps: bool,
    objects: usize,
    /// The items of the current list that name no kind. The list does, but perhaps only after them.
    unnamed: Vec<Item<'static>>,
    unnamed_size: usize,
}

pub(super) fn read(text: Text) -> Result<Snapshot, Problem> {
    load(text, Loader::default())
}

pub(super) fn read_with_gaps(text: Text) -> Result<Snapshot, Problem> {
    load(text, Loader { allows_gaps: true, ..Loader::default() })
}

fn load(mut text: Text, mut loader: Loader) -> Result<Snapshot, Problem> {
    from_json::read(&mut text, &mut loader)?;
    from_yaml::read(text, &mut loader)?;
    if loader.objects == 0 {
        return Err(Problem::new("holds no objects: write a snapshot with `repot snapshot`"));
    }
    Ok(loader.snapshot)
}

impl Loader {
    /// Takes one entry of a list's `items`. `list` is what has been read of the list so far.
    fn item(&mut self, item: Item<'_>, list: &Head) -> Result<(), Problem> {
        self.count(&item)?;
        match (item.head.kind.as_deref(), list.of_items()) {
            (Some(_), _) if item.head.is_list() => {
                Err(item.problem("a list inside a list: put them one after another"))
            }
            (Some(_), _) => self.object(item),
            (None, Some(head)) => self.object(Item { head, ..item }),
            (None, None) => {
                self.unnamed_size += item.size();
                limits::UNNAMED_ITEMS.admit("a list whose items name no kind", self.unnamed_size)?;
                self.unnamed.push(item.into_owned());
                Ok(())
            }
        }
    }

    /// Takes a whole document, less any items that it had.
    fn document(&mut self, document: Item<'_>) -> Result<(), Problem> {
        self.count(&document)?;
        let unnamed = std::mem::take(&mut self.unnamed);
        self.unnamed_size = 0;
        match (document.head.kind.as_deref(), document.head.of_items()) {
            (None, _) => Err(document.problem("this object names no `kind`; was the file cut short?")),
            (Some("List"), _) => unnamed.first().map_or(Ok(()), |item| Err(item.problem("this item names no `kind`"))),
            (_, Some(head)) => {
                self.snapshot.world.known_kinds.extend(head.identify());
                unnamed.into_iter().try_for_each(|item| self.object(Item { head: head.clone(), ..item }))
            }
            (_, None) => self.object(document),
        }
    }

    fn count(&mut self, item: &Item<'_>) -> Result<(), Problem> {
        self.objects += 1;
        if self.objects > limits::OBJECTS {
            return Err(item.problem(format!("more objects than the limit of {}", limits::OBJECTS)));
        }
        Ok(())
    }

    fn object(&mut self, item: Item<'_>) -> Result<(), Problem> {
        let Some(kind) = item.head.identify() else { return self.other(item) };
        let world = &mut self.snapshot.world;
        world.known_kinds.insert(kind);
        let json = (self.allows_gaps && kind.is_optional()).then(|| item.json().into_owned());
        match item.decode(kind) {
            Ok(object) => drop(world.apply(Delta::Put(object))),
            Err(problem) => {
                let salvaged = json.and_then(|json| Some(wire::salvage(kind, &json, wire::decode(kind, &json).err()?)));
                let (unreadable, rest) = salvaged.filter(|(it, _)| !it.key.name.is_empty()).ok_or(problem)?;
                world.gaps.note(unreadable);
                world.extend(rest);
            }
        }
        Ok(())
    }

    /// Other kinds are ignored, but a misspelt budget must not be.
    fn other(&mut self, item: Item<'_>) -> Result<(), Problem> {
        let name = item.head.kind.as_deref().unwrap_or_default();
        if name == SnapshotInfo::KIND {
            let info = SnapshotInfo::read(&item.json()).map_err(|problem| problem.of(name.into()).at(item.line))?;
            self.snapshot.world.server_version = Version::parse(&info.server_version);
            self.snapshot.world.known_kinds.extend(info.kinds.iter().filter_map(|name| Kind::named(name)));
            self.snapshot.taken_at = Some(info.taken_at);
            return Ok(());
        }
        let in_group = |kind: &&Kind| item.head.api_version.as_deref().is_none_or(|given| given == kind.api_version());
        let could_be_a_kind = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        match did_you_mean(name, Kind::ALL.iter().filter(in_group).map(|kind| kind.name())) {
            hint if hint.is_empty() && could_be_a_kind => Ok(()),
            hint => Err(Problem::new(format!("unknown kind `{name}`{hint}")).under("kind").at(item.line_of("kind"))),
        }
    }
}
