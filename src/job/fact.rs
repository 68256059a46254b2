//! A value and where it came from.

use std::rc::Rc;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Basis {
    /// The user said so with an option.
    Stated,
    /// A platform said so.
    Read,
    /// The fact follows from others, and goes when they do.
    Derived,
    /// The fact holds if the assumption that its source names does.
    Assumed,
    /// Nobody said otherwise. An inner trainit doesn't inherit such a fact.
    Default,
}

#[derive(Debug, Clone)]
pub struct Fact<T> {
    pub value: T,
    pub source: Rc<str>,
    pub basis: Basis,
}

impl<T> Fact<T> {
    pub fn read(value: T, source: impl Into<Rc<str>>) -> Self {
        Self { value, source: source.into(), basis: Basis::Read }
    }

    pub fn default(value: T) -> Self {
        Self::read(value, "default").based_on(Basis::Default)
    }

    pub fn based_on(self, basis: Basis) -> Self {
        Self { basis, ..self }
    }

    /// Another fact from the same source.
    pub fn with<U>(&self, value: U) -> Fact<U> {
        Fact { value, source: Rc::clone(&self.source), basis: self.basis }
    }

    /// A fact that follows from this one.
    pub fn derive<U>(&self, value: U) -> Fact<U> {
        match self.basis {
            Basis::Stated | Basis::Read => self.with(value).based_on(Basis::Derived),
            _ => self.with(value),
        }
    }

    pub fn assuming(self, assumption: &str) -> Self {
        if self.basis == Basis::Assumed {
            return self;
        }
        Self::read(self.value, format!("{}, assumed: {assumption}", self.source))
            .based_on(Basis::Assumed)
    }

    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Fact<U> {
        Fact { value: change(self.value), source: self.source, basis: self.basis }
    }

    /// Whether someone gave the fact, as opposed to trainit working it out.
    pub fn is_given(&self) -> bool {
        matches!(self.basis, Basis::Stated | Basis::Read)
    }
}

/// Access to the value of a fact that may be unknown.
pub trait Known<T> {
    fn value(&self) -> Option<&T>;

    fn get(&self) -> Option<T>
    where
        T: Copy,
    {
        self.value().copied()
    }

    /// Whether the user gave the fact with an option.
    fn is_stated(&self) -> bool;

    /// Whether both facts are known, and differ.
    fn contradicts(&self, other: &Self) -> bool
    where
        T: PartialEq,
    {
        self.value().zip(other.value()).is_some_and(|(a, b)| a != b)
    }
}

impl<T> Known<T> for Option<Fact<T>> {
    fn value(&self) -> Option<&T> {
        self.as_ref().map(|fact| &fact.value)
    }

    fn is_stated(&self) -> bool {
        self.as_ref().is_some_and(|fact| fact.basis == Basis::Stated)
    }
}
