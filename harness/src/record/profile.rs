//! Call stacks that were sampled on a server's cores.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

/// Ends the name of a frame in the kernel, as flame graphs have it.
pub const KERNEL_SUFFIX: &str = "_[k]";

/// Samples by stack. A stack is its frames' names from the outermost in, with `;` between them.
pub type Folded = BTreeMap<String, u32>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Profile {
    Sampled(Stacks),
    /// Why there are no samples, and what would allow them.
    Withheld(String),
}

/// Folded stacks with each name stored once, which takes a fifth of the room.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stacks {
    names: Vec<String>,
    /// Indices into `names`, and the count of samples.
    stacks: Vec<(Vec<usize>, u32)>,
}

impl From<&Folded> for Stacks {
    fn from(folded: &Folded) -> Self {
        let (mut names, mut indices) = (Vec::new(), HashMap::new());
        let mut index = |name| {
            *indices.entry(name).or_insert_with(|| {
                names.push(String::from(name));
                names.len() - 1
            })
        };
        let stacks = folded
            .iter()
            .map(|(stack, &count)| (stack.split(';').map(&mut index).collect(), count));
        Self { stacks: stacks.collect(), names }
    }
}

impl Stacks {
    /// Each stack's frames, from the outermost in, and its samples.
    pub fn each(&self) -> impl Iterator<Item = (Vec<&str>, u32)> {
        let name = |&index: &usize| self.names.get(index).map_or("[unknown]", String::as_str);
        self.stacks.iter().map(move |(frames, count)| (frames.iter().map(name).collect(), *count))
    }

    pub fn samples(&self) -> u64 {
        self.stacks.iter().map(|stack| u64::from(stack.1)).sum()
    }
}
