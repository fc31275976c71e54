//! Why idle sockets slow select and poll.

use itertools::Itertools;

use crate::analysis::prices::{Item, Price};
use crate::analysis::{Row, Unit};
use crate::report::prose::{names, span};

/// What select and poll spend on a socket in one cell, if it is mostly idle.
pub fn sentence(cell: &[Row]) -> Option<String> {
    let prices = cell.iter().filter_map(|row| Item::WatchedSocket.price(row, cell));
    let prices = prices.filter(Price::is_resolved).collect_vec();
    let cost = span(Unit::Micros, prices.iter().map(|price| price.estimate.value))?;
    let whom = names(prices.iter().map(|price| price.row)).replace(" and ", " or ");
    let twice = match prices.iter().any(Price::often_sleeps) {
        true => ", and does so twice if it sleeps",
        false => "",
    };
    Some(format!("Each call of {whom} spends {cost} on every socket that it watches{twice}."))
}
