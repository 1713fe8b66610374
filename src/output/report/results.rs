//! Declares the types that `--json` prints and the library returns.

/// Declares structs, each with a `new` that takes the arguments after its name. A field's name, type
/// and value stand on one line, and its JSON, its CSV and docs/schema.json all follow from that.
macro_rules! results {
    ($(
        $(#[$about:meta])*
        $visible:vis struct $name:ident $(<$life:lifetime>)? ($($argument:tt)*)
        $(with $pattern:pat = $binding:expr;)*
        { $($(#[$note:meta])* $shown:vis $field:ident: $type:ty = $value:expr),* $(,)? }
    )*) => {$(
        #[derive(Clone, Debug, serde::Serialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        $(#[$about])*
        #[non_exhaustive]
        $visible struct $name $(<$life>)? { $($(#[$note])* $shown $field: $type),* }

        impl $(<$life>)? $name $(<$life>)? {
            pub(crate) fn new($($argument)*) -> Self {
                $(let $pattern = $binding;)*
                Self { $($field: $value),* }
            }
        }
    )*};
}

/// A result that is also a row of CSV.
macro_rules! row {
    ($visible:vis struct $name:ident $(<$life:lifetime>)? ($($argument:tt)*)
     $(with $pattern:pat = $binding:expr;)* { $($field:ident: $type:ty = $value:expr,)* }) => {
        results! {
            $visible struct $name $(<$life>)? ($($argument)*) $(with $pattern = $binding;)*
            { $($field: $type = $value),* }
        }

        impl $(<$life>)? $crate::output::report::rows::Row for $name $(<$life>)? {
            const FIELDS: &'static [&'static str] = &[$(stringify!($field)),*];

            fn cells(&self) -> impl serde::Serialize {
                [$($crate::output::report::rows::Field::cell(&self.$field)),*]
            }
        }
    };
}

/// The result for each item.
pub fn each<T, R>(items: impl IntoIterator<Item = T>, new: impl FnMut(T) -> R) -> Vec<R> {
    items.into_iter().map(new).collect()
}
