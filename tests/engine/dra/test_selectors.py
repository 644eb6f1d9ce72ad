"""CEL selectors, with Kubernetes' own functions."""

import sys
import tomllib
from pathlib import Path

import pytest
from msgspec.structs import replace
from packaging.requirements import Requirement

from moorage.engine.devices.dra import pools, selectors
from moorage.engine.devices.dra.cel import Program
from moorage.engine.devices.dra.selectors import Selector
from moorage.model.dra import Capacity, Device, NodeReach, Version
from moorage.resources import Quantity
from tests.support.claims import claim, device_class, host, using
from tests.support.manifests import plan, pod

ATTRIBUTES = {"name": "NVIDIA H100", "index": 3, "ok": True, "cuda": Version("9.0.0+b1"), "uuid": "GPU-0"}
CARD = Device(
    "gpu-0",
    NodeReach(),
    {f"d.io/{name}": value for name, value in ATTRIBUTES.items()},
    {"d.io/memory": Capacity("memory", Quantity("80Gi").nanos)},
)


def expand(expression):
    return expression.replace("$A", "device.attributes['d.io']").replace(
        "$M", "device.capacity['d.io'].memory"
    )


@pytest.mark.parametrize(
    "expression",
    [
        "device.driver == 'd.io' && !device.allowMultipleAllocations && $A.ok && $A['index'] in [1, 3]",
        "$M == quantity('81920Mi') && $M != quantity('80G') && $M.isGreaterThan(quantity('80G'))",
        "$M.sub(quantity('79Gi')).add(1).asInteger() == 1073741825 && quantity('-1').sign() == -1",
        "!quantity('1500m').isInteger() && quantity('1500m').asApproximateFloat() == 1.5",
        "isQuantity('1Ki') && !isQuantity('1KB')",
        "isSemver('1.2.3') && !isSemver('1.2') && isSemver('v1', true)",
        "$A.cuda == semver('9.0.0') && $A.cuda.isLessThan(semver('10.0.0')) && $A.cuda.major() == 9",
        "semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10'))",
        "semver('1.0.0-1').isLessThan(semver('1.0.0-a'))",
        "semver('1.0.0').isGreaterThan(semver('1.0.0-rc')) && semver('v01.2', true) == semver('1.2.0')",
        "$A.name.lowerAscii().matches('^nvidia h[0-9]+$') && $A.name.split(' ')[1] == 'H100'",
        "$A.name.find('[0-9]+') == '100' && $A.name.findAll('I').size() == 2 && $A.name.find('x') == ''",
        "!has($A.profile) && $A.?profile.orValue('none') == 'none' && !('profile' in $A)",
        "!has(device.attributes['other.io'].name) && device.capacity['other.io'].size() == 0",
        "'d.io' in device.attributes && !('other.io' in device.attributes)",
        "cel.bind(a, $A, a.index == 3 && a.exists(name, name == 'uuid'))",
        "$A.profile == 'x' || true",
        "$A.cuda == '9.0.0' || $A.name == 'NVIDIA H100'",
        "$A.cuda != '9.0.0' && {'cuda': 'a'}.cuda == 'a' && \".cuda == 'a'\".size() == 12",
        "sets.contains([1, 3], [$A.index]) && !sets.intersects(['a'], ['b']) && [1, 2].sum() == [3, 2].max()",
        "[1, 2, 2].isSorted() && ![2, 1].isSorted() && $M.asApproximateFloat() > 1",
        "[1, 2, 2].indexOf(2) == 1 && [1, 2, 2].lastIndexOf(2) == 2 && ['a'].indexOf('b') == -1",
        "$A.name.indexOf('I') == 2 && $A.name.lastIndexOf('I') == 4",
        "[1, 2].all(i, v, v == i + 1) && {'a': 1}.exists(k, v, k == 'a' && v == 1)",
        "[1, 1].existsOne(i, v, i == v) && [1, 1].exists_one(i, v, i == v) && [true].exists_one(v, v)",
        "[5, 6].transformList(i, v, i > 0, v * 2) == [12] && [5].transformMap(i, v, [v]) == {0: [5]}",
        "{'a': 1, 'b': 2}.transformMapEntry(k, v, {v: k}) == {1: 'a', 2: 'b'}",
        "device.capacity.all(domain, some, domain == 'd.io' && 'memory' in some)",
        "size(device.attributes) == 1 && device.attributes.size() == 1 && !has(device.attributes['x'].y)",
        "!('x.io' in device.attributes) && !has(device.attributes['x.io'].y)",
        "isIP('10.0.0.1') && !isIP('10.0.0.01') && !isIP('::ffff:1.2.3.4') && !isIP('fe80::1%eth0')",
        "ip('2001:DB8::1') == ip('2001:db8:0::1') && string(ip('2001:DB8::1')) == '2001:db8::1'",
        "ip.isCanonical('2001:db8::1') && !ip.isCanonical('2001:DB8::1') && ip('::1').family() == 6",
        "ip('::').isUnspecified() && ip('127.0.0.2').isLoopback() && ip('fe80::1').isLinkLocalUnicast()",
        "ip('224.0.0.1').isLinkLocalMulticast() && ip('ff12::1').isLinkLocalMulticast()",
        "ip('192.168.0.1').isGlobalUnicast() && !ip('255.255.255.255').isGlobalUnicast()",
        "isCIDR('10.0.0.1/8') && !isCIDR('10.0.0.0') && !isCIDR('10.0.0.0/33') && !isCIDR('10.0.0.0/08')",
        "cidr('10.0.0.0/8').containsIP('10.1.1.1') && !cidr('10.0.0.0/8').containsIP(ip('::1'))",
        "cidr('10.0.0.0/8').containsCIDR('10.1.0.0/16') && !cidr('10.0.0.0/8').containsCIDR('10.0.0.0/7')",
        "cidr('10.0.0.1/8').ip() == ip('10.0.0.1') && cidr('10.0.0.1/8').masked() == cidr('10.0.0.0/8')",
        "cidr('10.0.0.1/8') != cidr('10.0.0.0/8') && cidr('::1/128').prefixLength() == 128",
        "isURL('/a') && isURL('mailto:a@b') && !isURL('a/b') && !isURL('') && !isURL('https://a:b/')",
        "!isURL('https://a b/') && !isURL('/%zz') && !isURL('http://a#b') && url('/a').getHost() == ''",
        "cel.bind(u, url('HTTPS://me@Ex.io:80/'), u.getScheme() + u.getHost() == 'httpsEx.io:80')",
        "url('https://[::1]:80/').getHostname() == '::1' && url('https://[::1]:80').getPort() == '80'",
        "url('/a b/%2F').getEscapedPath() == '/a%20b//' && url('/a%2Fb#c').getEscapedPath() == '/a%2Fb'",
        "url('/?k=1&k=2&e').getQuery() == {'k': ['1', '2'], 'e': ['']} && url('/').getQuery().size() == 0",
        "!format.dns1123Label().validate('a-1').hasValue()",
        "format.dns1035Label().validate(($A.name + ')').lowerAscii()).value().size() == 1",
        "format.named('uuid').value().validate('1').hasValue() && !format.named('other').hasValue()",
        "format.dns1123SubdomainPrefix().validate('a.b-') == optional.none()",
        "['a.io/B_1', 'b'].all(s, !format.qualifiedName().validate(s).hasValue())",
        "['A/b', 'a/', '/a', 'a/b/c', ''].all(s, format.qualifiedName().validate(s).hasValue())",
        "!format.labelValue().validate('').hasValue() && format.labelValue().validate('a-').hasValue()",
        "!format.byte().validate('YQ==').hasValue() && format.uri().validate('a').hasValue()",
        "!format.date().validate('2024-02-29').hasValue() && format.date().validate('2023-02-29').hasValue()",
        "!format.datetime().validate('2024-02-29T23:00:00.5+01:00').hasValue()",
        "format.datetime().validate('2024-02-29T24:00:00Z').hasValue() && '%d'.format([1]) == '1'",
    ],
)
def test_an_expression_holds(expression):
    assert Selector(expand(expression)).verdict("d.io", CARD) is True


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("$A.profile == 'x'", "profile"),
        ("$A.cuda == '9.0.0'", "write semver("),
        ("!($A['cuda'] == \"8.0.0\")", "write semver("),
        ("cel.bind(a, $A, a.cuda=='9.0.0' || false)", "write semver("),
        ("$A.index", "not a boolean"),
        ("$M.isGreaterThan(quantity('lots'))", "not a quantity"),
        ("$M.isGreaterThan(semver('1.0.0'))", "a quantity is needed"),
        ("$A.name.isLessThan(semver('1.0.0'))", "overload"),
        ("ip($A.name).family() == 4", "NVIDIA H100"),
        ("cidr('10.0.0.0/8').containsCIDR('10.0.0.1')", "not a CIDR"),
        ("url('a').getHost() == ''", "not an absolute URL"),
        ("[1, 2].transformMapEntry(i, v, {'k': v}).size() == 1", "in the map already"),
        ("optional.unwrap([optional.of(1)]) == [1]", "optional"),
        ("[optional.of(1)].unwrapOpt() == [1]", "unwrapOpt"),
        ("nonsense(1)", "nonsense"),
        ("true" + " " * 11_000, "10 KiB"),
        ("lists.range(200).all(a, lists.range(200).all(b, a + b >= 0))", "budget"),
    ],
)
def test_an_expression_fails(expression, words):
    assert words in Selector(expand(expression)).verdict("d.io", CARD)


def with_uuid(number):
    return replace(CARD, attributes=CARD.attributes | {"d.io/uuid": f"GPU-{number}"})


@pytest.mark.parametrize(
    ("expression", "runs", "matches"),
    [("$A.index == 3", 1, 5), ("$A.uuid == 'GPU-2'", 5, 1), ("$A.exists(k, $A[k] == 'GPU-2')", 5, 1)],
)
def test_it_runs_once_for_devices_that_agree_in_what_it_reads(monkeypatch, expression, runs, matches):
    calls, run = [], Program.run
    monkeypatch.setattr(Program, "run", lambda *arguments: calls.append(1) or run(*arguments))
    selector = Selector(expand(expression))
    verdicts = [selector.verdict("d.io", with_uuid(number % 5)) for number in range(10)]
    assert (len(calls), verdicts.count(True)) == (runs, 2 * matches)


def test_an_expression_that_is_slow_on_many_devices_is_given_up(monkeypatch):
    ticks = iter(range(1000))
    monkeypatch.setattr(selectors, "thread_time", lambda: next(ticks) / 10)
    selector = Selector(expand("$A.uuid != ''"))
    verdicts = [selector.verdict("d.io", with_uuid(number)) for number in range(20)]
    assert (verdicts[0], verdicts[-1]) == (True, "it costs too much to evaluate")


@pytest.mark.parametrize(
    ("system", "machine", "needed"),
    [("darwin", "x86_64", False), ("darwin", "arm64", True), ("linux", "x86_64", True)],
)
def test_the_library_is_required_only_where_it_has_a_build(system, machine, needed):
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    (library,) = (each for each in map(Requirement, project["dependencies"]) if each.name.startswith("cel-"))
    assert library.marker.evaluate({"sys_platform": system, "platform_machine": machine}) is needed


def test_without_the_library_only_pods_with_selectors_wait(monkeypatch):
    monkeypatch.delitem(sys.modules, "moorage.engine.devices.dra.cel")
    monkeypatch.setitem(sys.modules, "cel_expr_python", None)
    monkeypatch.setattr(pools, "selector_for", Selector)
    work = [claim("c"), pod("p", **using(claims=["c"])), pod("plain")]
    result = plan(device_class("gpu.nvidia.com"), host("a", 1), work)
    assert result.placed == {"plain": "a"}
    assert "need the package cel-expr-python" in result.by_name("pending")["p"]["message"]
