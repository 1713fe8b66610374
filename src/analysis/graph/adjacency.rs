//! Each node's neighbours, side by side in one array.

use super::NodeId;

/// `T` is what a neighbour comes with, such as the edge that leads to it.
#[derive(Debug)]
pub struct Adjacency<T> {
    /// Where each node's neighbours begin, and after the last node, where they end.
    starts: Vec<u32>,
    neighbours: Vec<(NodeId, T)>,
}

impl<T: Copy> Adjacency<T> {
    /// `pairs` gives a node, a neighbour of it, and what that comes with.
    pub fn new<I>(node_count: usize, pairs: impl Fn() -> I) -> Self
    where
        I: Iterator<Item = (NodeId, NodeId, T)>,
    {
        let mut starts = vec![0_u32; node_count + 1];
        pairs().for_each(|(node, ..)| starts[node.index()] += 1);
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        // Each node's part is filled from its end, which leaves `starts` at its start.
        let filler = pairs().next().map(|(_, neighbour, with)| (neighbour, with));
        let mut neighbours = filler.map_or(Vec::new(), |filler| vec![filler; total as usize]);
        pairs().for_each(|(node, neighbour, with)| {
            starts[node.index()] -= 1;
            neighbours[starts[node.index()] as usize] = (neighbour, with);
        });
        Self { starts, neighbours }
    }

    #[inline]
    pub fn of(&self, node: NodeId) -> &[(NodeId, T)] {
        &self.neighbours[self.starts[node.index()] as usize..self.starts[node.index() + 1] as usize]
    }

    pub fn all(&self) -> &[(NodeId, T)] {
        &self.neighbours
    }
}
