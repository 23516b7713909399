//! The `network!` macro of Soklyn. Use it through the `soklyn` crate, which documents it.
//!
//! It parses, then expands, and knows no layer: each entry of a list is an expression with a `trace` method.

mod expand;
mod parse;
mod syntax;
#[cfg(test)]
mod tests;

use proc_macro2::TokenStream;

/// Takes the path of the `soklyn` crate as its first token, then the declarations.
#[proc_macro]
pub fn network(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    declarations(input.into()).into()
}

fn declarations(input: TokenStream) -> TokenStream {
    let mut tokens = input.into_iter();
    let Some(soklyn) = tokens.next() else { return TokenStream::new() };
    parse::items(tokens).iter().map(|item| expand::item(item, &soklyn)).collect()
}
