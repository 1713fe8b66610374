//! A file for each library, with all the names and advice that belong to it. To support another,
//! write its file and add it to the list below.

use super::table::{Library, Names};

macro_rules! libraries {
    ($($name:ident,)*) => {
        $(pub mod $name;)*
        static ALL: &[&Library] = &[$(&$name::LIBRARY),*];
    };
}

// A program that uses several frameworks gets the advice of the first.
libraries! {
    pytorch,
    jax,
    cupy,
    numba,
    triton,
    tensorflow,
    warp,
    hugging_face,
    llm_engines,
    data,
    servers,
    cuda,
    cuda_x,
    thrust,
    kokkos,
    openmp,
    openacc,
    nccl,
    mpi,
    cpython,
    system,
}

/// What tables are written with.
mod prelude {
    pub use crate::analysis::libraries::switch::Switch;
    pub use crate::analysis::libraries::table::{Code::*, Spelling::*, *};
    pub use crate::analysis::libraries::tags::{Situation::*, *};
    pub use crate::trace::Framework;
}

pub fn all() -> impl Iterator<Item = &'static Library> {
    ALL.iter().copied()
}

/// The entries of one list in every table.
pub fn rows<T: 'static>(
    list: impl Fn(&Library) -> &'static [T],
) -> impl Iterator<Item = &'static T> {
    all().flat_map(list)
}

pub fn is_listed(name: &str, list: impl Fn(&Library) -> Names) -> bool {
    rows(list).any(|entry| name == *entry)
}

pub fn starts_with_any(name: &str, list: impl Fn(&Library) -> Names) -> bool {
    rows(list).any(|entry| name.starts_with(entry))
}

pub fn contains_any(name: &str, list: impl Fn(&Library) -> Names) -> bool {
    rows(list).any(|entry| name.contains(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tip_can_be_given() {
        for library in all() {
            for (at, tip) in library.tips.iter().enumerate() {
                let signs = || rows(|library| library.frames).map(|(sign, _)| *sign);
                let applies = match tip.inside {
                    Some(sign) => signs().any(|known| known == sign),
                    None => library.framework.is_some() || library.directives.is_some(),
                };
                let mut earlier = library.tips[..at].iter().map(|tip| (tip.situation, tip.inside));
                let is_hidden = earlier.any(|other| other == (tip.situation, tip.inside));
                assert!(applies && !is_hidden, "{}", tip.fix);
            }
        }
    }
}
