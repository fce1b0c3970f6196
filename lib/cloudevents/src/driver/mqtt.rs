//! Events over MQTT 5, in CloudEvents' binary mode: attributes are user properties.
//!
//! Only rumqttc's packets are used. Its client does not say which message a broker has
//! acknowledged, and its TLS brings a second, older certificate verifier.

use std::{collections::HashMap, time::Duration};

use futures::{SinkExt, StreamExt, stream};
use http::StatusCode;
use rumqttc::v5::mqttbytes::{
    QoS,
    v5::{
        Codec, Connect, ConnectProperties, ConnectReturnCode, Filter, Login, Packet, PingReq,
        PubAck, PubAckReason, Publish, PublishProperties, Subscribe, SubscribeReasonCode,
    },
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until, timeout},
};
use tokio_util::codec::Framed;

use super::{Events, Fault, Socket, open};
use crate::{
    config::Config,
    event::{CONTENT_TYPE, Event, MAX_MESSAGE_BYTES, PREFIX},
};

const KEEP_ALIVE_SECONDS: u16 = 60;
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// How many events wait for the broker's acknowledgement, unless it allows fewer.
const MAX_IN_FLIGHT: u16 = 64;

type Receipt = oneshot::Sender<Result<(), Fault>>;

pub(crate) struct Publisher(mpsc::Sender<(Event, Receipt)>);

impl Publisher {
    pub(super) async fn publish(&self, event: Event) -> Result<(), Fault> {
        let (receipt, outcome) = oneshot::channel();
        self.0.send((event, receipt)).await.map_err(|_| closed())?;
        outcome.await.map_err(|_| closed())?
    }
}

struct Connection {
    packets: Framed<Box<dyn Socket>, Codec>,
    outgoing: mpsc::Receiver<(Event, Receipt)>,
    topic: String,
    qos: QoS,
    in_flight: HashMap<u16, Receipt>,
    max_in_flight: u16,
    keep_alive: Duration,
    next_ping: Instant,
    awaits_pong: bool,
}

pub(super) async fn subscribe(
    config: &Config,
    cluster: &str,
    client_id: &str,
) -> Result<(super::Publisher, Events), Fault> {
    let (settings, max_size) = (&config.settings, MAX_MESSAGE_BYTES.try_into().ok());
    let codec = Codec { max_incoming_size: max_size, max_outgoing_size: max_size };
    let (sender, outgoing) = mpsc::channel(1);
    let seconds = settings.keep_alive.filter(|it| *it > 0).unwrap_or(KEEP_ALIVE_SECONDS);
    let mut connection = Connection {
        packets: Framed::new(open(&config.server, None).await?, codec),
        outgoing,
        topic: for_cluster(&settings.topics.agent_events, cluster),
        qos: qos(settings.pub_qos),
        in_flight: HashMap::new(),
        max_in_flight: MAX_IN_FLIGHT,
        keep_alive: Duration::from_secs(seconds.into()),
        next_ping: Instant::now(),
        awaits_pong: false,
    };
    let connect = Connect {
        keep_alive: seconds,
        client_id: format!("{client_id}-client"),
        clean_start: true,
        properties: Some(ConnectProperties { max_packet_size: max_size, ..Default::default() }),
    };
    let has_login = !settings.username.is_empty() || !settings.password.is_empty();
    let login = has_login.then(|| Login::new(&settings.username, &settings.password));
    connection.sign_in(Packet::Connect(connect, None, login)).await?;

    let topics = [
        for_cluster(&settings.topics.source_events, cluster),
        settings.topics.source_broadcast.clone(),
    ];
    let topics = topics.into_iter().filter(|topic| !topic.is_empty());
    connection.subscribe(topics.map(|it| Filter::new(it, qos(settings.sub_qos))).collect()).await?;
    let events = stream::try_unfold(connection, |mut connection| async {
        Ok(Some((connection.next_event().await?, connection)))
    });
    Ok((super::Publisher::Mqtt(Publisher(sender)), events.boxed()))
}

impl Connection {
    async fn sign_in(&mut self, connect: Packet) -> Result<(), Fault> {
        self.send(connect).await?;
        let Packet::ConnAck(answer) = received(self.packets.next().await)? else {
            return Err(Fault::Unreachable("it does not speak MQTT 5".into()));
        };
        if answer.code != ConnectReturnCode::Success {
            return Err(refused("the connection", &answer.code));
        }
        if let Some(limits) = answer.properties {
            self.max_in_flight = limits.receive_max.unwrap_or(u16::MAX).clamp(1, MAX_IN_FLIGHT);
            if let Some(seconds) = limits.server_keep_alive.filter(|it| *it > 0) {
                self.keep_alive = Duration::from_secs(seconds.into());
            }
        }
        Ok(())
    }

    /// What comes before the acknowledgement is dropped, and the first resync brings it again.
    async fn subscribe(&mut self, filters: Vec<Filter>) -> Result<(), Fault> {
        self.send(Packet::Subscribe(Subscribe { pkid: 1, filters, properties: None })).await?;
        loop {
            match received(self.packets.next().await)? {
                Packet::SubAck(answer) => {
                    let mut codes = answer.return_codes.iter();
                    let failure = codes.find(|it| !matches!(it, SubscribeReasonCode::Success(_)));
                    return failure.map_or(Ok(()), |code| Err(refused("the subscription", code)));
                }
                other => drop(self.take(other).await?),
            }
        }
    }

    /// Sends, acknowledges and pings until an event comes.
    async fn next_event(&mut self) -> Result<Event, Fault> {
        loop {
            let has_room = self.in_flight.len() < self.max_in_flight.into();
            tokio::select! {
                packet = self.packets.next() => {
                    if let Some(event) = self.take(received(packet)?).await? {
                        return Ok(event);
                    }
                }
                Some((event, receipt)) = self.outgoing.recv(), if has_room => {
                    self.publish(event, receipt).await?;
                }
                () = sleep_until(self.next_ping) => self.ping().await?,
            }
        }
    }

    async fn take(&mut self, packet: Packet) -> Result<Option<Event>, Fault> {
        self.awaits_pong = false;
        match packet {
            Packet::Publish(message) => {
                if message.qos != QoS::AtMostOnce {
                    self.send(Packet::PubAck(PubAck::new(message.pkid, None))).await?;
                }
                // A message that the broker has retained may be of any age.
                return Ok((!message.retain).then(|| decode(message)));
            }
            Packet::PubAck(answer) => {
                let outcome = match answer.reason {
                    PubAckReason::Success => Ok(()),
                    PubAckReason::NoMatchingSubscribers => {
                        Err(Fault::Unreachable("no source is connected to the broker".into()))
                    }
                    other => Err(refused("an event", &other)),
                };
                drop(self.in_flight.remove(&answer.pkid).map(|receipt| receipt.send(outcome)));
            }
            Packet::Disconnect(notice) => {
                let cause = format!("the broker has hung up: {:?}", notice.reason_code);
                return Err(Fault::Unreachable(cause));
            }
            _ => {}
        }
        Ok(None)
    }

    async fn publish(&mut self, event: Event, receipt: Receipt) -> Result<(), Fault> {
        let mut message = encode(event, &self.topic, self.qos);
        if self.qos == QoS::AtMostOnce {
            drop(receipt.send(Ok(())));
        } else {
            message.pkid = (1..=u16::MAX).find(|id| !self.in_flight.contains_key(id)).unwrap_or(1);
            self.in_flight.insert(message.pkid, receipt);
        }
        self.send(Packet::Publish(message)).await
    }

    async fn ping(&mut self) -> Result<(), Fault> {
        if std::mem::replace(&mut self.awaits_pong, true) {
            let cause = format!("the broker has been silent for {:?}", self.keep_alive);
            return Err(Fault::Unreachable(cause));
        }
        self.next_ping = Instant::now() + self.keep_alive;
        self.send(Packet::PingReq(PingReq)).await
    }

    async fn send(&mut self, packet: Packet) -> Result<(), Fault> {
        let sent = timeout(WRITE_TIMEOUT, self.packets.send(packet)).await;
        sent.map_err(Fault::of)?.map_err(Fault::of)
    }
}

fn received(next: Option<Result<Packet, rumqttc::v5::mqttbytes::Error>>) -> Result<Packet, Fault> {
    next.ok_or_else(closed)?.map_err(Fault::of)
}

fn closed() -> Fault {
    Fault::Unreachable("the connection to the broker has closed".into())
}

fn refused(what: &str, reason: &impl std::fmt::Debug) -> Fault {
    Fault::Refused(StatusCode::FORBIDDEN, format!("the broker has refused {what}: {reason:?}"))
}

/// An event may come twice without harm, so "exactly once" is taken as "at least once".
fn qos(level: Option<u8>) -> QoS {
    if level == Some(0) { QoS::AtMostOnce } else { QoS::AtLeastOnce }
}

fn for_cluster(topic: &str, cluster: &str) -> String {
    topic.replace('+', cluster)
}

fn encode(event: Event, topic: &str, qos: QoS) -> Publish {
    let Event { id, source, spec_version, kind, mut attributes, data } = event;
    let content_type = attributes.remove(CONTENT_TYPE).and_then(|it| it.text());
    let required = [("id", id), ("source", source), ("specversion", spec_version), ("type", kind)];
    let required = required.map(|(name, value)| (format!("{PREFIX}{name}"), value));
    let others = attributes.into_iter().filter_map(|(key, value)| Some((key, value.text()?)));
    let user_properties = required.into_iter().chain(others).collect();
    let properties = PublishProperties { content_type, user_properties, ..Default::default() };
    Publish::new(topic, qos, data.unwrap_or_default(), Some(properties))
}

fn decode(message: Publish) -> Event {
    let mut event = Event { data: Some(message.payload), ..Event::default() };
    for (key, value) in message.properties.into_iter().flat_map(|it| it.user_properties) {
        match key.strip_prefix(PREFIX) {
            Some("source") => event.source = value,
            Some("type") => event.kind = value,
            _ => event.set(key, value.as_str()),
        }
    }
    event
}
