"""The cluster's configuration: TLS, credentials, and that no secret is ever shown."""

import base64
import binascii
import json
import os

from cluster_case import ECHO, ClusterTest, needs_libnats
from config_case import ConfigTest
from nats_server import start_cluster

SECRET = "s3cret-hunter2"


class Nkey:
    """An Ed25519 key as NATS writes it: a byte for its role, the key and a CRC, in base 32."""

    def __init__(self, test, role):
        seed, prefix = os.urandom(32), (ord(role) - ord("A")) << 3
        self.test = test
        self.file = test.write_file(f"{role}.der", bytes.fromhex("302e020100300506032b657004220420") + seed)
        self.public = self.spell(bytes([prefix]) + self.openssl("pkey", "-inform", "DER", "-in", self.file,
                                                                "-pubout", "-outform", "DER")[-32:])
        self.seed = self.spell(bytes([18 << 3 | prefix >> 5, (prefix & 31) << 3]) + seed)

    def openssl(self, *arguments):
        self.test.openssl(*arguments, "-out", "result")
        return (self.test.folder / "result").read_bytes()

    @staticmethod
    def spell(data):
        return base64.b32encode(data + binascii.crc_hqx(data, 0).to_bytes(2, "little")).decode().rstrip("=")

    def vouch_for(self, subject, **claims):
        """A JWT."""
        def encode(data):
            return base64.urlsafe_b64encode(data).decode().rstrip("=")

        parts = [{"typ": "JWT", "alg": "ed25519-nkey"},
                 {"iss": self.public, "sub": subject.public, "iat": 1, "nats": {"version": 2, **claims}}]
        text = ".".join(encode(json.dumps(part).encode()) for part in parts)
        return text + "." + encode(self.openssl("pkeyutl", "-sign", "-rawin", "-keyform", "DER", "-inkey",
                                                self.file, "-in", self.test.write_file("claims", text)))


class Secrets(ClusterTest):
    def openssl(self, *arguments):
        result = self.run_program("openssl", *arguments)
        self.assertEqual(result.returncode, 0, result)

    def certify(self, name, *options):
        self.openssl("req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                     "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *options)

    def assert_in_and_out(self, admitted, refused, *secrets):
        """The first two reach each other, each of the rest says why it cannot, and none shows a secret."""
        a, b = self.join(*admitted)
        b.spawn(ECHO)
        large = os.urandom(600_000)
        self.assertTrue(a.observer.call("echo@b", large, timeout_ms=20000) == large)
        for node, cause in refused:
            self.wait_until(lambda: cause in (node.sees(node.name)["note"] or "").lower(), cause)
            self.assertEqual(node.sees(node.name)["state"], "down")
            self.assertEqual(a.sees(node.name), {})
        for node in (*admitted, *(node for node, _ in refused)):
            shown = repr([node.reload(), node.observer.rows("nodes"), node.observer.request("status"),
                          node.observer.request("metrics"), node.daemon.log])
            for secret in secrets:
                self.assertNotIn(secret, shown)

    def test_a_password_in_the_url(self):
        nats = self.start_nats(f'authorization {{user: me, password: "{SECRET}@/"}}')
        right = {"servers": [f"nats://me:{SECRET}%40%2F@{nats.address}"]}
        wrong = self.start_node("c", servers=[f"nats://me:{SECRET}@{nats.address}"])
        self.assert_in_and_out([self.start_node(name, **right) for name in "ab"],
                               [(wrong, "authorization")], SECRET)

    def test_a_token_in_the_url(self):
        nats = self.start_nats(f'authorization {{token: "{SECRET}"}}')
        wrong = self.start_node("c", servers=[f"nats://{SECRET}x@{nats.address}"])
        self.assert_in_and_out([self.start_node(name, servers=[f"{SECRET}@{nats.address}"]) for name in "ab"],
                               [(wrong, "authorization")], SECRET)

    def test_a_credentials_file(self):
        operator, account, user = (Nkey(self, role) for role in "OAU")
        free = {"subs": -1, "data": -1, "payload": -1}
        self.write_file("operator.jwt", operator.vouch_for(operator, type="operator"))
        limits = {**free, "conn": -1, "wildcards": True}
        account_jwt = operator.vouch_for(account, type="account", limits=limits)
        self.start_nats(f'operator: "operator.jwt"\nresolver: MEMORY\n'
                        f'resolver_preload: {{{account.public}: "{account_jwt}"}}')
        jwt = account.vouch_for(user, type="user", **free)
        text = (f"-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n"
                f"-----BEGIN USER NKEY SEED-----\n{user.seed}\n------END USER NKEY SEED------\n")
        self.write_file("a/user.creds", text)
        self.write_file("b/user.creds", text.replace("\n", "\r\n"))
        self.write_file("c/user.creds", text.replace(user.seed, account.seed))
        a, b, c = (self.start_node(name, credentials="user.creds") for name in "abc")
        self.assert_in_and_out([a, b], [(c, "authorization")], jwt[-40:], user.seed, account.seed)

    def test_tls_checks_both_sides(self):
        self.certify("ca")
        self.certify("other")
        signed = ("-CA", "ca.pem", "-CAkey", "ca.key")
        self.certify("server", *signed, "-addext", "subjectAltName=DNS:localhost")
        self.certify("node", *signed)
        nats, spare = start_cluster(self, 2, "tls {cert_file: server.pem, key_file: server.key, "
                                    "ca_file: ca.pem, verify: true, timeout: 30}")
        servers = [f"tls://localhost:{nats.port}"]
        tls = {"ca": "../ca.pem", "certificate": "../node.pem", "key": "../node.key"}
        a, b = (self.start_node(name, servers=servers, tls=tls) for name in "ab")
        self.assert_in_and_out(
            [a, b],
            [(self.start_node("wary", servers=servers, tls={**tls, "ca": "../other.pem"}), "certificate"),
             (self.start_node("misled", servers=[nats.url], tls=tls), "mismatch"),
             (self.start_node("nameless", servers=servers, tls={"ca": "../ca.pem"}), "nats at localhost")],
            (self.folder / "node.key").read_text().splitlines()[1])
        nats.process.kill()
        a.wait_to_see("a", state="up", server=spare.address)
        self.assertEqual(a.observer.call("echo@b", 1, timeout_ms=20000), 1)

    def test_a_daemon_that_wants_tls_never_goes_without(self):
        a = self.start_node("a", servers=[f"tls://{self.start_nats().address}"])
        a.wait_to_see("a", state="down")
        self.assertIn("secure", a.sees("a")["note"].lower())


@needs_libnats
class Configuration(ConfigTest):
    def test_each_fault_is_named_and_no_url_is_quoted(self):
        good = {"node": "a", "servers": ["127.0.0.1:1"]}
        for change, *words in [
            ({"node": "a.b"}, "cluster.node", "letters, digits"),
            ({"servers": []}, "cluster.servers", "from 1"),
            ({"servers": f"nats://me:{SECRET}@127.0.0.1"}, "cluster.servers", "a list"),
            ({"servers": [f"http://me:{SECRET}@127.0.0.1"]}, "nats:// or tls://"),
            ({"servers": [f"nats://me:{SECRET}"]}, "not a server's URL"),
            ({"servers": [f'nats://me:{SECRET}"@127.0.0.1']}, "a quote"),
            ({"export": ["x@b"]}, "cluster.export"),
            ({"topics": ["news"]}, "cluster.topics", '"export"'),
            ({"export": [5], "topics": ["news"]}, "cluster.export"),
            ({"timeout": "1ms"}, "cluster.timeout"),
            ({"credentials": SECRET}, "cluster.credentials", "cannot read"),
            ({"tls": {"key": f"-----BEGIN {SECRET}"}}, "cluster.tls.key", "path of a file"),
            ({"tls": {"key": "node.key"}}, "both"),
            ({"exports": []}, 'did you mean "export"'),
        ]:
            with self.subTest(change):
                self.assert_refused({"cluster": {**good, **change}}, *words)
                self.assertNotIn(SECRET, self.check().stderr)
        self.assert_refused({"cluster": {"node": "a"}}, '"servers"')
        self.assert_refused('{"cluster": {"servers": ["nats://me:%s@127.0.0.1" "x"]}}' % SECRET, "line 1")
        self.assertNotIn(SECRET, self.check().stderr)

    def test_without_a_cluster_there_are_no_nodes(self):
        self.assertEqual(self.rows("nodes"), [])
        with self.refused("invalid", '"cluster"'):
            self.observer.post("echo@b", 1)
