//! A call of a collective, less its data.

use rankwise_memory::{Element, ElementType};
use rankwise_proto::collective::{Call, Label, Operation, Reducing, Shape};

use crate::reduce::Reducer;

/// What a caller asks for, with the types erased.
#[derive(Clone)]
pub(crate) struct Order {
    pub(crate) call: Call,
    pub(super) element_size: usize,
    pub(super) reducer: Option<Reducer>,
}

impl Order {
    /// What its schedule depends on.
    #[inline(always)]
    pub(crate) fn shape(&self, is_keyed: bool) -> Shape {
        let Self { call, element_size, reducer } = self;
        let reducing = reducer.as_ref().map_or_else(Reducing::default, |reducer| Reducing {
            bytes: call.length * element_size,
            element_size: *element_size,
            ordered: reducer.ordered,
            rounds: reducer.rounds,
        });
        Shape { operation: call.operation, root: call.root, reducing, unanimous: is_keyed }
    }

    pub(crate) const fn label(element: ElementType) -> Label {
        Label::new(element.name(), element.id())
    }

    #[inline(always)]
    pub(crate) fn untyped(operation: Operation, root: usize, element: Label) -> Self {
        let call =
            Call { operation, root, element, reduction: Label::NOTHING, length: 0, partition: 0 };
        Self { call, element_size: 1, reducer: None }
    }

    #[inline(always)]
    pub(crate) fn moving<T: Element>(operation: Operation, root: usize) -> Self {
        Self::untyped(operation, root, const { Self::label(T::TYPE) })
    }

    #[inline(always)]
    pub(crate) fn reducing<T: Element>(
        operation: Operation,
        root: usize,
        length: usize,
        reducer: Reducer,
    ) -> Self {
        let call =
            Call { reduction: reducer.label, length, ..Self::moving::<T>(operation, root).call };
        Self { call, element_size: size_of::<T>(), reducer: Some(reducer) }
    }
}
