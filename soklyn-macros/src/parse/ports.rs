//! The declared inputs and outputs of a network.

use super::next_span;
use crate::syntax::{Head, Port};
use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Result, Token, bracketed, parenthesized, token};

/// The library has shape types up to `D4`, and tuples of up to eight samples.
const MAX_RANK: usize = 4;
const MAX_PORTS: usize = 8;

/// `[3]`, or `(a: [3], b: [4])`.
pub fn list(input: ParseStream, head: &Head) -> Result<Vec<Port>> {
    let ports: Vec<Port> = if input.peek(token::Paren) {
        let list;
        let parentheses = parenthesized!(list in input).span.join();
        let ports = list.parse_terminated(named, Token![,])?;
        if ports.is_empty() || ports.len() > MAX_PORTS {
            return Err(Error::new(parentheses, format!("list from 1 to {MAX_PORTS} shapes, not {}", ports.len())));
        }
        ports.into_iter().collect()
    } else {
        vec![shape(input, None, head.name.span())?]
    };
    for (position, port) in ports.iter().enumerate() {
        if let Some(name) = port.name.as_ref().filter(|_| ports[..position].iter().any(|other| other.name == port.name))
        {
            return Err(Error::new(name.span(), format!("two of these are named `{name}`; rename one")));
        }
        port.dims.iter().try_for_each(|dim| require_type_level(dim, head))?;
    }
    Ok(ports)
}

fn named(input: ParseStream) -> Result<Port> {
    if !input.peek2(Token![:]) {
        return Err(input.error("each of several shapes needs a name, as in `(state: [17], action: [6])`"));
    }
    let name: Ident = input.parse()?;
    let colon: Token![:] = input.parse()?;
    shape(input, Some(name), colon.span)
}

fn shape(input: ParseStream, name: Option<Ident>, fallback: Span) -> Result<Port> {
    if !input.peek(token::Bracket) {
        let message = "expected the shape of one sample in brackets, such as `[784]` or `[3, 32, 32]`";
        return Err(Error::new(next_span(input, fallback), message));
    }
    let list;
    let span = bracketed!(list in input).span.join();
    let dims: Vec<Expr> = list.parse_terminated(Expr::parse, Token![,])?.into_iter().collect();
    if dims.len() > MAX_RANK {
        let message = format!("a sample has at most {MAX_RANK} axes, not {}; leave out the batch axis", dims.len());
        return Err(Error::new(span, message));
    }
    match input.parse::<Option<Ident>>()? {
        Some(element) if element != "f32" && element != "u32" => {
            Err(Error::new(element.span(), format!("a sample holds `f32` or `u32`, not `{element}`")))
        }
        element => Ok(Port { name, dims, element, span }),
    }
}

/// A size in a header becomes a const argument of a type, which stable Rust restricts.
fn require_type_level(dim: &Expr, head: &Head) -> Result<()> {
    let tokens = dim.to_token_stream();
    if let Some(argument) = head.arguments.iter().find(|argument| mentions(tokens.clone(), &argument.name)) {
        let message =
            format!("`{}` is only known at run time; a declared shape needs a const parameter", argument.name);
        return Err(Error::new_spanned(dim, message));
    }
    match head.generics.const_params().find(|parameter| mentions(tokens.clone(), &parameter.ident)) {
        Some(parameter) if parameter.ident != tokens.to_string() => {
            let message = format!(
                "stable Rust cannot compute a declared shape from `{}`; give this size a const parameter of its own",
                parameter.ident
            );
            Err(Error::new_spanned(dim, message))
        }
        _ => Ok(()),
    }
}

fn mentions(tokens: TokenStream, name: &Ident) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(word) => word == *name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        _ => false,
    })
}
