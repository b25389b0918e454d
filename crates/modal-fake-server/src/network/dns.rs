//! The name server of a network that has a TUN device. It answers from the host's resolver.

use std::net::{IpAddr, Ipv4Addr};

use simple_dns::{
    CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE,
    rdata::{A, RData},
};

use super::{
    Network,
    addresses::{FIRST_PLACEHOLDER, MODAL_API, PRIVATE_HOST, canonical_name, is_modal_api},
    outbound::resolve,
};

pub(super) const PORT: u16 = 53;
/// Short, since a new policy can change an answer.
const TTL_SECS: u32 = 1;
/// So many fit in the 512 bytes that every client takes.
const MAX_ANSWERS: usize = 8;
const MAX_PLACEHOLDERS: usize = 60_000;

/// Addresses that stand for the names of HTTPS routes, which need not exist outside.
#[derive(Debug, Default)]
pub(super) struct Placeholders(Vec<String>);

impl Placeholders {
    pub fn name_of(&self, address: Ipv4Addr) -> Option<String> {
        let index = address.to_bits().checked_sub(FIRST_PLACEHOLDER.to_bits())?;
        self.0.get(index as usize).cloned()
    }

    fn address_of(&mut self, name: &str) -> Option<Ipv4Addr> {
        let index = self.0.iter().position(|known| known == name).unwrap_or(self.0.len());
        if index == MAX_PLACEHOLDERS {
            return None;
        }
        if index == self.0.len() {
            self.0.push(name.into());
        }
        Some((FIRST_PLACEHOLDER.to_bits() + index as u32).into())
    }
}

/// `None` for what is not a query.
pub(super) async fn answer(network: &Network, query: &[u8]) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|it| !it.has_flags(PacketFlag::RESPONSE))?;
    let question = query.questions.first()?;
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());
    let name = canonical_name(&question.qname.to_string());
    match question.qtype {
        QTYPE::TYPE(TYPE::A) => {
            let addresses = look_up(network, &name).await;
            if addresses.is_empty() {
                *reply.rcode_mut() = RCODE::NameError;
            }
            reply.answers.extend(addresses.into_iter().take(MAX_ANSWERS).map(|address| {
                let data = RData::A(A::from(address));
                ResourceRecord::new(question.qname.clone(), CLASS::IN, TTL_SECS, data)
            }));
        }
        // Programs ask for these unbidden, and do well without. Only IPv4 leads out.
        QTYPE::TYPE(TYPE::AAAA | TYPE::PTR | TYPE::HTTPS) => {}
        // So does apt, before each download.
        QTYPE::TYPE(TYPE::SRV) if name.starts_with("_http") => {}
        _ => {
            network
                .gateway
                .notices
                .once("a sandbox's name server answers only queries for addresses");
            *reply.rcode_mut() = RCODE::NotImplemented;
        }
    }
    reply.build_bytes_vec_compressed().ok()
}

async fn look_up(network: &Network, name: &str) -> Vec<Ipv4Addr> {
    let policy = network.policy();
    if is_modal_api(name) {
        return vec![MODAL_API];
    }
    if network.is_local_name(name) {
        return vec![Ipv4Addr::LOCALHOST];
    }
    if policy.decrypts(name) {
        return Vec::from_iter(network.placeholders.lock().address_of(name));
    }
    if name == PRIVATE_HOST || !policy.may_resolve(name) {
        return Vec::new();
    }
    let addresses = resolve(name).await.unwrap_or_default().into_iter();
    let ipv4 = |address| if let IpAddr::V4(address) = address { Some(address) } else { None };
    addresses.filter_map(ipv4).collect()
}
