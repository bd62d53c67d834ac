//! Sorts the paths of a profile into the rows of the table, in one walk of the tree.

use image::System;
use rustc_hash::FxHashMap;
use synth::{Filter, FunctionId, PathId};

use super::profile::{Profile, Weight};
use super::sort::{Group, Key, dso_name};

/// A path that ends in a row's code.
pub struct Member {
    pub path: PathId,
    /// The own weight of the members before it.
    own_before: Weight,
    /// Whether none of its callers is in the row.
    pub is_outermost: bool,
    /// The weight of the samples for which it is the row's innermost frame.
    pub innermost: Weight,
}

pub struct Row<'a> {
    pub group: &'a Group,
    /// One of its functions.
    pub function: FunctionId,
    pub root: PathId,
    pub own: Weight,
    /// With all that it calls. A sample counts once, however deep the recursion.
    pub total: Weight,
    /// The least depth of its members.
    pub depth: u32,
    /// In the order of the walk.
    pub members: Vec<Member>,
    /// The member that the walk is under.
    current: Option<usize>,
}

/// Where a path and those under it are in the walk, and what they weigh.
#[derive(Clone, Copy, Default)]
pub struct Subtree {
    start: u32,
    end: u32,
    pub total: Weight,
}

pub struct Rows<'a> {
    pub rows: Vec<Row<'a>>,
    /// By path.
    pub subtrees: Vec<Subtree>,
    /// The weight of the samples that have a frame in any row.
    pub covered: Weight,
}

enum Visit {
    Enter(PathId, u32),
    /// With its row, and the member of that row which it is under.
    Leave(PathId, Option<(usize, Option<usize>)>),
}

impl<'a> Rows<'a> {
    pub fn new(profile: &'a Profile, keys: &[Key], filter: &Filter, system: &System) -> Self {
        let (tree, classes) = (&profile.graph.tree, classes(profile, keys, filter, system));
        let mut subtrees = vec![Subtree::default(); tree.all().len()];
        for (index, path) in tree.all().iter().enumerate().rev() {
            subtrees[index].total += profile.own[index];
            if let (Some((parent, _)), total) = (path.step, subtrees[index].total) {
                subtrees[parent.index()].total += total;
            }
        }
        let (mut rows, mut indexes, mut position) = (Vec::<Row>::new(), FxHashMap::default(), 0);
        let (mut covered, mut open_members) = (Weight::default(), 0);
        for (group, root) in
            profile.graph.roots.iter().filter_map(|(group, root)| Some((group.as_ref()?, *root)))
        {
            let mut visits = vec![Visit::Enter(root, 0)];
            while let Some(visit) = visits.pop() {
                match visit {
                    Visit::Enter(path, depth) => {
                        (subtrees[path.index()].start, position) = (position, position + 1);
                        let function = tree[path].step.map(|(_, function)| function);
                        let row = function.and_then(|function| {
                            let index =
                                *indexes.entry((root, classes[function.index()]?)).or_insert(rows.len());
                            if index == rows.len() {
                                rows.push(Row::new(group, function, root));
                            }
                            let (own, total) = (profile.own[path.index()], subtrees[path.index()].total);
                            if open_members == 0 {
                                covered += total;
                            }
                            open_members += 1;
                            Some((index, rows[index].enter(path, depth, own, total)))
                        });
                        visits.push(Visit::Leave(path, row));
                        visits
                            .extend(tree[path].children.iter().map(|&child| Visit::Enter(child, depth + 1)));
                    }
                    Visit::Leave(path, row) => {
                        subtrees[path.index()].end = position;
                        if let Some((index, outer)) = row {
                            rows[index].current = outer;
                            open_members -= 1;
                        }
                    }
                }
            }
        }
        Self { rows, subtrees, covered }
    }

    /// What `row` ran itself on `path` and under it.
    pub fn own_under(&self, row: &Row, path: PathId) -> Weight {
        let before = |position| {
            let index =
                row.members.partition_point(|member| self.subtrees[member.path.index()].start < position);
            row.members.get(index).map_or(row.own, |member| member.own_before)
        };
        let Subtree { start, end, .. } = self.subtrees[path.index()];
        before(end) - before(start)
    }
}

impl<'a> Row<'a> {
    fn new(group: &'a Group, function: FunctionId, root: PathId) -> Self {
        let (own, total) = Default::default();
        Self { group, function, root, own, total, depth: u32::MAX, members: Vec::new(), current: None }
    }

    /// Adds a member, and returns the one that it is under.
    fn enter(&mut self, path: PathId, depth: u32, own: Weight, total: Weight) -> Option<usize> {
        let outer = self.current.replace(self.members.len());
        match outer {
            Some(outer) => self.members[outer].innermost = self.members[outer].innermost - total,
            None => self.total += total,
        }
        self.members.push(Member {
            path,
            own_before: self.own,
            is_outermost: outer.is_none(),
            innermost: total,
        });
        (self.own, self.depth) = (self.own + own, self.depth.min(depth));
        outer
    }
}

/// For each function, a number that it shares with those that the keys do not tell apart. Those
/// that the filter leaves out have none.
fn classes(profile: &Profile, keys: &[Key], filter: &Filter, system: &System) -> Vec<Option<usize>> {
    let mut dsos = FxHashMap::default();
    let class = |(index, function): (usize, _)| {
        let class = match () {
            () if keys.contains(&Key::Symbol) => index,
            () if keys.contains(&Key::Dso) => *dsos.entry(dso_name(function)).or_insert(index),
            () => 0,
        };
        filter.selects_code(system, function.start).then_some(class)
    };
    profile.graph.functions.all().iter().enumerate().map(class).collect()
}
