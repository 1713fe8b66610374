//! Finds a node's ancestor in a forest in O(log n) steps, with one jump pointer for each node.

#[derive(Debug, Default)]
pub struct Ancestors(Vec<Entry>);

#[derive(Clone, Copy, Debug)]
struct Entry {
    depth: u32,
    /// An ancestor that is a skew binary number of levels up. A root names itself.
    jump: u32,
}

impl Ancestors {
    /// So many roots.
    pub fn new(count: usize) -> Self {
        Self((0..count as u32).map(|jump| Entry { depth: 0, jump }).collect())
    }

    /// Adds a root.
    pub fn push(&mut self) {
        self.0.push(Entry { depth: 0, jump: self.0.len() as u32 });
    }

    /// The parent must have been attached first, unless it is a root.
    pub fn attach(&mut self, node: usize, parent: usize) {
        let near = self.0[parent];
        let far = self.0[near.jump as usize];
        let beyond = far.depth.abs_diff(self.0[far.jump as usize].depth);
        let jump = if near.depth.abs_diff(far.depth) == beyond { far.jump } else { parent as u32 };
        self.0[node] = Entry { depth: near.depth + 1, jump };
    }

    /// Goes up from `node` for as long as the ancestors pass the test, and gives the last that did.
    /// Above an ancestor that fails, all must fail.
    #[inline]
    pub fn climb(
        &self,
        mut node: usize,
        parent: impl Fn(usize) -> Option<usize>,
        test: impl Fn(usize) -> bool,
    ) -> usize {
        loop {
            let Entry { depth, jump } = self.0[node];
            // By the depth, a search ends even where the parents form a cycle.
            let passes = |&above: &usize| self.0[above].depth < depth && test(above);
            match [jump as usize].into_iter().chain(parent(node)).find(passes) {
                Some(above) => node = above,
                None => return node,
            }
        }
    }
}
