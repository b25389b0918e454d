import os
import socket
import ssl
import urllib.error
import urllib.request

import modal
from harness import Scenario, base, output, run, since_1_5, since_1_7, unique
from modal import exception


def serve(text):
    script = f"mkdir /www; echo {text} > /www/index.html; exec python3 -m http.server -d /www 8080"
    return "sh", "-c", script


def get(url, **headers):
    context = ssl.create_default_context(cafile=os.environ["MODAL_FAKE_CA_FILE"])
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    )
    with opener.open(urllib.request.Request(url, headers=headers)) as reply:
        return reply.read().decode()


def get_from(container, url):
    """What `url` gives in the container, or None."""
    program = f"import urllib.request as r; print(r.urlopen('{url}').read().decode(), end='')"
    status, stdout, _ = run(container, f'python3 -c "{program}"')
    return stdout if status == 0 else None


def is_decrypted(container, domain):
    """Only a route's own server would refuse a request for its `Host`, and it calls nobody."""
    request = f"r.Request('https://{domain}/', headers={{'Host': 'other.test'}})"
    _, _, stderr = run(container, f'python3 -c "import urllib.request as r; r.urlopen({request})"')
    return "HTTP Error 421" in stderr


class Network(Scenario):
    def server(self, text, **options):
        sandbox = self.create(*serve(text), readiness_probe=modal.Probe.with_tcp(8080), **options)
        sandbox.wait_until_ready(timeout=60)
        return sandbox

    def test_two_sandboxes_serve_one_port(self):
        servers = {text: self.server(text, encrypted_ports=[8080]) for text in ("one", "two")}
        for text, sandbox in servers.items():
            again = modal.Sandbox.from_id(sandbox.object_id)
            self.assertEqual(again.tunnels()[8080].url, sandbox.tunnels()[8080].url)
            self.assertEqual(get(sandbox.tunnels()[8080].url), f"{text}\n")

    def test_an_unencrypted_port(self):
        tunnel = self.server("plain", unencrypted_ports=[8080]).tunnels()[8080]
        with socket.create_connection(tunnel.tcp_socket) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            self.assertTrue(connection.makefile().read().endswith("plain\n"))

    def test_a_connect_token_opens_the_door(self):
        sandbox = self.server("private", encrypted_ports=[9000])
        credentials = sandbox.create_connect_token({"user": "someone"})
        authorized = get(credentials.url, authorization=f"Bearer {credentials.token}")
        self.assertEqual(authorized, "private\n")
        with self.assertRaises(urllib.error.HTTPError) as refusal:
            get(credentials.url, authorization="Bearer wrong")
        self.assertEqual(refusal.exception.code, 401)

    @since_1_7
    def test_connections_and_requests_are_events(self):
        sandbox = self.server("seen", encrypted_ports=[8080])
        get(sandbox.tunnels()[8080].url)
        (connection,) = sandbox.events.tail(event_type="tcp")
        self.assertEqual((str(connection.source_ip), connection.port), ("127.0.0.1", 8080))
        credentials = sandbox.create_connect_token()
        url = credentials.url.rstrip("/") + "/index.html?hidden=1"
        get(url, authorization=f"Bearer {credentials.token}")
        (seen,) = sandbox.events.tail(event_type="http")
        self.assertEqual((seen.method, seen.path, seen.status_code), ("GET", "/index.html", 200))

    def test_a_command_as_the_readiness_probe(self):
        sandbox = self.create(readiness_probe=modal.Probe.with_exec("test", "-e", "/ready"))
        with self.assertRaises(exception.TimeoutError):
            sandbox.wait_until_ready(timeout=1)
        output(sandbox, "touch /ready")
        sandbox.wait_until_ready(timeout=60)

    def test_a_blocked_network_is_blocked(self):
        url = self.host_server()
        self.assertEqual(get_from(self.create(), url), "from the host")
        self.assertIsNone(get_from(self.create(block_network=True), url))

    @since_1_5
    def test_an_allowlist_lets_only_its_addresses_out(self):
        url = self.host_server()
        sandbox = self.create(outbound_cidr_allowlist=["127.0.0.1/32"])
        self.assertEqual(get_from(sandbox, url), "from the host")
        sandbox._experimental_set_outbound_network_policy(outbound_cidr_allowlist=["127.0.0.2/32"])
        self.assertIsNone(get_from(sandbox, url))

    def test_a_bad_address_range_is_refused(self):
        with self.assertRaisesRegex(exception.InvalidError, "Invalid CIDR: nonsense"):
            self.create(outbound_cidr_allowlist=["nonsense"])

    @since_1_7
    def test_an_outbound_policy_can_be_replaced(self):
        def only(cidr):
            route = modal.OutboundRoute
            return modal.OutboundPolicy(routes=[route.ip(cidrs=[cidr]), route.any().block()])

        url = self.host_server()
        sandbox = self.create(outbound_policy=only("127.0.0.2/32"))
        self.assertIsNone(get_from(sandbox, url))
        sandbox.set_outbound_policy(only("127.0.0.1/32"))
        self.assertEqual(get_from(sandbox, url), "from the host")

    @since_1_7
    def test_an_https_route_decrypts_its_domains(self):
        def keyed(domain, template="Bearer $KEY"):
            route, name = modal.OutboundRoute, unique("secret")
            modal.Secret.objects.create(name, {"KEY": "canary"})
            header = {"secret": modal.Secret.from_name(name), "headers": {"A": template}}
            https = route.https(domains=[domain], header_replacements=[header])
            routes = [https, route.any().block()]
            return modal.OutboundPolicy(allow_tls_decryption=True, routes=routes)

        sandbox = self.create(outbound_policy=keyed("*.one.test"))
        self.assertTrue(is_decrypted(sandbox, "api.one.test"))
        self.assertFalse(is_decrypted(sandbox, "one.test"))
        self.assertNotIn("canary", output(sandbox, "env"))
        sandbox.set_outbound_policy(keyed("two.test"))
        self.assertTrue(is_decrypted(sandbox, "two.test"))
        self.assertFalse(is_decrypted(sandbox, "api.one.test"))
        with self.assertRaisesRegex(exception.InvalidError, "its secret lacks"):
            sandbox.set_outbound_policy(keyed("two.test", "$OTHER"))

    @since_1_5
    def test_a_sidecar_shares_the_network(self):
        sidecars = self.server("near", encrypted_ports=[8080])._experimental_sidecars
        sidecar = sidecars.create("sleep", "600", name="client", image=base().build(self.app))
        program = (
            "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8080); "
            "c.request('GET', '/'); print(c.getresponse().read().decode(), end='')"
        )
        self.assertEqual(output(sidecar, f'python3 -c "{program}"'), "near\n")
