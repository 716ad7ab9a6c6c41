//! What is behind [`Op::formula`](super::Op::formula): a closure that is run once, and recorded as standard ops.

use std::cell::RefCell;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use crate::{Editor, Node, Result, Value};

enum Step {
    /// An input, or else an attribute.
    Argument(usize),
    Number(f64),
    /// An op, and the steps that give its inputs.
    Apply(&'static str, Vec<usize>),
}

/// A number in a formula. Its methods are named as those of `f64` are.
#[derive(Clone, Copy)]
pub struct Term<'f> {
    steps: &'f RefCell<Vec<Step>>,
    index: usize,
}

/// The result of a comparison in a formula. It has `&`, `|` and `!`.
#[derive(Clone, Copy)]
pub struct Condition<'f>(Term<'f>);

/// A [`Term`] or an `f64`.
pub trait Operand<'f> {
    #[doc(hidden)]
    fn beside(self, other: Term<'f>) -> Term<'f>;
}

impl<'f> Operand<'f> for Term<'f> {
    fn beside(self, _: Term<'f>) -> Term<'f> {
        self
    }
}

impl<'f> Operand<'f> for f64 {
    fn beside(self, other: Term<'f>) -> Term<'f> {
        Term::record(other.steps, Step::Number(self))
    }
}

macro_rules! functions {
    (unary: $($unary:ident = $unary_op:literal),*; binary: $($binary:ident = $binary_op:literal),*;
     comparisons: $($comparison:ident = $comparison_op:literal),*) => {
        $(#[doc = concat!("ONNX's ", $unary_op, ".")]
        pub fn $unary(self) -> Self {
            self.apply($unary_op, &[])
        })*
        $(#[doc = concat!("ONNX's ", $binary_op, ".")]
        pub fn $binary(self, other: impl Operand<'f>) -> Self {
            self.apply($binary_op, &[other.beside(self)])
        })*
        $(#[doc = concat!("ONNX's ", $comparison_op, ".")]
        pub fn $comparison(self, other: impl Operand<'f>) -> Condition<'f> {
            Condition(self.apply($comparison_op, &[other.beside(self)]))
        })*
    };
}

impl<'f> Term<'f> {
    functions! {
        unary: abs = "Abs", sqrt = "Sqrt", exp = "Exp", ln = "Log", sin = "Sin", cos = "Cos", tan = "Tan",
            asin = "Asin", acos = "Acos", atan = "Atan", sinh = "Sinh", cosh = "Cosh", tanh = "Tanh", asinh = "Asinh",
            acosh = "Acosh", atanh = "Atanh", erf = "Erf", sigmoid = "Sigmoid", floor = "Floor", ceil = "Ceil",
            round_ties_even = "Round";
        binary: powf = "Pow", min = "Min", max = "Max";
        comparisons: lt = "Less", le = "LessOrEqual", gt = "Greater", ge = "GreaterOrEqual", equals = "Equal"
    }

    /// At least `low`, and then at most `high`.
    pub fn clamp(self, low: impl Operand<'f>, high: impl Operand<'f>) -> Self {
        self.max(low).min(high)
    }

    fn record(steps: &'f RefCell<Vec<Step>>, step: Step) -> Self {
        steps.borrow_mut().push(step);
        Self { steps, index: steps.borrow().len() - 1 }
    }

    fn apply(self, op: &'static str, others: &[Self]) -> Self {
        Self::record(self.steps, Step::Apply(op, [self].iter().chain(others).map(|term| term.index).collect()))
    }
}

impl<'f> Condition<'f> {
    /// `chosen` where the condition holds, and `other` elsewhere.
    pub fn select(self, chosen: impl Operand<'f>, other: impl Operand<'f>) -> Term<'f> {
        self.0.apply("Where", &[chosen.beside(self.0), other.beside(self.0)])
    }
}

macro_rules! arithmetic {
    ($($op:ident::$method:ident),*) => {$(
        impl<'f, T: Operand<'f>> $op<T> for Term<'f> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.apply(stringify!($op), &[other.beside(self)])
            }
        }

        impl<'f> $op<Term<'f>> for f64 {
            type Output = Term<'f>;

            fn $method(self, term: Term<'f>) -> Term<'f> {
                self.beside(term).$method(term)
            }
        }
    )*};
}

arithmetic!(Add::add, Sub::sub, Mul::mul, Div::div);

impl Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply("Neg", &[])
    }
}

impl BitAnd for Condition<'_> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0.apply("And", &[other.0]))
    }
}

impl BitOr for Condition<'_> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0.apply("Or", &[other.0]))
    }
}

impl Not for Condition<'_> {
    type Output = Self;

    fn not(self) -> Self {
        Self(self.0.apply("Not", &[]))
    }
}

/// A formula as steps, each of which uses only earlier ones.
pub(super) struct Trace {
    steps: Vec<Step>,
    result: usize,
}

impl Trace {
    pub fn of<const N: usize>(formula: impl for<'f> FnOnce([Term<'f>; N]) -> Term<'f>) -> Self {
        let steps = RefCell::default();
        let result = formula(std::array::from_fn(|index| Term::record(&steps, Step::Argument(index)))).index;
        Self { steps: steps.into_inner(), result }
    }

    /// Adds the nodes. The arguments are the inputs of `node`, and then the attributes with these names.
    pub fn expand<'g>(&self, editor: Editor<'g>, node: Node<'g>, attrs: &[String]) -> Result<Value<'g>> {
        let (count, first) = (node.inputs().len(), node.input(0)?);
        let (mut values, mut is_read) = (Vec::new(), vec![false; self.steps.len()]);
        for step in &self.steps {
            values.push(match step {
                Step::Argument(index) if *index < count => node.input(*index)?,
                Step::Argument(index) => editor.scalar(node.attr(&attrs[index - count])?, first)?,
                Step::Number(number) => editor.scalar(*number, first)?,
                Step::Apply(op, inputs) => editor.op(op, &Vec::from_iter(inputs.iter().map(|&at| values[at])), &[])?,
            });
        }
        is_read[self.result] = true;
        for (index, step) in self.steps.iter().enumerate().rev() {
            if let (Step::Apply(_, inputs), true) = (step, is_read[index]) {
                inputs.iter().for_each(|&at| is_read[at] = true);
            }
        }
        // An input that the result does not depend on still has a part in its shape.
        let mut unread = (0..count).filter(|&index| !is_read[index]);
        unread.try_fold(values[self.result], |y, index| editor.op("Expand", &[y, values[index].apply("Shape")?], &[]))
    }
}
