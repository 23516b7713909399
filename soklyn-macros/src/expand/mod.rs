//! From declarations to Rust.

mod block;
mod body;
mod listing;
mod network;

use crate::syntax::Item;
use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::quote;
use syn::Attribute;

/// `soklyn` is the path of the library: `$crate`, which works also where the dependency is renamed.
pub fn item(item: &Item, soklyn: &TokenTree) -> TokenStream {
    match item {
        Item::Network(head, declared) => network::expand(head, declared, soklyn),
        Item::Block(head, body) => block::expand(head, body, soklyn),
        Item::Alias(alias) => {
            let (name, conditions) = (&alias.ident, conditions(&alias.attrs));
            // An alias that is still generic has nothing to check yet.
            let check = quote!(#conditions const _: usize = <#name as #soklyn::Network>::PARAMS;);
            let check = alias.generics.params.is_empty().then_some(check);
            quote!(#[allow(dead_code)] #alias #check)
        }
        Item::Invalid(error) => error.to_compile_error(),
    }
}

/// The `#[cfg]`s of a declaration, which every item made from it needs.
fn conditions(attributes: &[Attribute]) -> TokenStream {
    let conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    quote!(#(#conditions)*)
}

/// A variable that the user's tokens cannot name. The underscores keep a user's constant from making it a pattern.
fn local(name: &str) -> Ident {
    Ident::new(&format!("__{name}"), Span::mixed_site())
}

/// Tokens as one line of text.
fn text(tokens: &impl quote::ToTokens) -> String {
    tokens.to_token_stream().to_string().split_whitespace().collect::<Vec<_>>().join(" ")
}
