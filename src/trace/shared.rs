//! A table that a trace and its extracts have in common.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::IdVec;

/// Cloning it copies nothing. Changing one that has a clone makes the copy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shared<T>(Arc<T>);

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

impl<T> From<Vec<T>> for Shared<Vec<T>> {
    fn from(rows: Vec<T>) -> Self {
        Self(Arc::new(rows))
    }
}

impl<I, T> From<Vec<T>> for Shared<IdVec<I, T>> {
    fn from(rows: Vec<T>) -> Self {
        Self(Arc::new(rows.into()))
    }
}

impl<R, T: FromIterator<R>> FromIterator<R> for Shared<T> {
    fn from_iter<I: IntoIterator<Item = R>>(rows: I) -> Self {
        Self(Arc::new(T::from_iter(rows)))
    }
}

impl<'a, T> IntoIterator for &'a Shared<Vec<T>> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
