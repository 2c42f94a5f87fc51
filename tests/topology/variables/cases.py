"""Rules and values with their verdicts. One test asks capyard, and another asks a real API server."""

TEXT, TEXTS = {"type": "string", "maxLength": 60}, {"type": "array", "maxItems": 9}
FIELDS = {
    "s": (TEXT, "Héllo, world"),
    "n": ({"type": "integer"}, 7),
    "d": ({"type": "number"}, 2),
    "b": ({"type": "boolean"}, True),
    "ints": (TEXTS | {"items": {"type": "integer"}}, [3, 1, 2]),
    "names": (TEXTS | {"items": TEXT}, ["a", "b", "a"]),
    "disks": (
        TEXTS | {"items": {"type": "object", "properties": {"name": TEXT, "size": {"type": "integer"}}}},
        [{"name": "a", "size": 1}, {"name": "b"}],
    ),
    "tags": ({"type": "object", "maxProperties": 9, "additionalProperties": TEXT}, {"a": "1", "b__dash__": "2"}),
    "port": ({"x-kubernetes-int-or-string": True}, "http"),
    "x-y": (TEXT, "dash"),
    "namespace": (TEXT, "reserved"),
    "wait": ({"type": "string", "format": "duration"}, "1h30m"),
    "day": ({"type": "string", "format": "date"}, "2030-02-03"),
    "at": ({"type": "string", "format": "date-time"}, "2030-02-03T04:05:06Z"),
    "data": ({"type": "string", "format": "byte"}, "YWJj"),
    "many": ({"type": "array", "items": {"type": "integer"}}, [1]),
    "absent": (TEXT, None),
}
SCHEMA = {"type": "object", "properties": {name: schema for name, (schema, _) in FIELDS.items()}}
VALUE = {name: value for name, (_, value) in FIELDS.items() if value is not None}

_HOLDS = r"""
self.n == 7 && self.d == 2.0 && self.b && type(self.d) == double
self.n / 2 == 3 && -self.n / 2 == -3 && -self.n % 2 == -1 && 1 + 2 * 3 == 7
self.n > 6.5 && 1u < 2 && 0x1F == 31 && 1e3 == 1000.0 && .5 == 0.5
-9223372036854775808 < 0 && 18446744073709551615u > 0u && 1.0 / 0.0 > 1e300
size(self.s) == 12 && self.s.size() == 12 && size(bytes(self.s)) == 13
'\x41\101\u0041' == 'AAA' && r'\d' == '\\d' && '''a'b''' == "a'b" && b'\xff' != b'ÿ'
self.absent == 'x' || true
!(self.absent == 'x' && false)
!has(self.absent) && has(self.s) && has(self.tags.a) && !has(self.tags.z)
(self.b ? 1 : 1 / 0) == 1
self.x__dash__y == 'dash' && self.__namespace__ == 'reserved' && self.namespace == 'reserved'
self.tags.b__dash__ == '2' && self.tags['a'] == '1' && 'a' in self.tags && !('z' in self.names)
type(self.port) == string ? self.port == 'http' : self.port == 80
self.port != 80
self.ints.all(x, x > 0) && self.ints.exists(x, x == 2) && self.ints.exists_one(x, x == 3)
self.disks.exists(d, d.size == 1) && !self.disks.all(d, d.size == 2)
self.disks.all(a, self.disks.exists_one(b, a.name == b.name))
self.ints.map(x, x * 2) == [6, 2, 4] && self.ints.map(x, x > 1, x) == [3, 2] && self.ints.filter(x, x < 2) == [1]
self.tags.all(k, k.size() > 0) && self.tags.all(k, v, v in ['1', '2']) && self.ints.existsOne(i, v, i == v && i > 1)
self.ints.transformList(i, v, i + v) == [3, 2, 4] && self.ints.transformList(i, v, i > 0, v) == [1, 2]
self.tags.transformMap(k, v, v + v)['a'] == '11' && self.tags.transformMapEntry(k, v, {v: k})['1'] == 'a'
self.?absent.orValue('x') == 'x' && self.?s.hasValue() && self.?s.value() == self.s
self.tags[?'z'].or(self.tags[?'a']).value() == '1' && !self.ints[?5].hasValue()
self.?disks[0].name.orValue('') == 'a' && self.?n.optMap(x, x + 1).value() == 8
!self.?n.optFlatMap(x, optional.ofNonZeroValue(x - 7)).hasValue() && optional.none().orValue(1) == 1
[?self.?absent, ?self.?s].size() == 1 && {?'a': self.?absent}.size() == 0
self.ints.first().value() == 3 && self.ints.last().value() == 2
self.ints.sum() == 6 && self.ints.min() == 1 && self.ints.max() == 3 && !self.ints.isSorted()
self.names.indexOf('a') == 0 && self.names.lastIndexOf('a') == 2 && self.names.indexOf('z') == -1
sets.contains(self.ints, [1, 2]) && sets.equivalent(self.names, ['b', 'a']) && !sets.intersects(self.ints, [9])
self.s.contains('llo') && self.s.startsWith('Hé') && self.s.endsWith('ld') && self.s.charAt(1) == 'é'
self.s.indexOf('l') == 2 && self.s.indexOf('l', 4) == 10 && self.s.lastIndexOf('l') == 10
self.s.lastIndexOf('l', 3) == 3 && self.s.substring(7) == 'world' && self.s.substring(1, 2) == 'é'
self.s.upperAscii() == 'HéLLO, WORLD' && 'AÉ'.lowerAscii() == 'aÉ' && ' a\n'.trim() == 'a'
'a,b,c'.split(',') == ['a', 'b', 'c'] && 'a,b,c'.split(',', 2) == ['a', 'b,c'] && 'a,b'.split(',', 0) == []
'ab'.split('') == ['a', 'b'] && 'aaa'.replace('a', 'b', 2) == 'bba' && self.names.join('-') == 'a-b-a'
'%s has %d, %.1f%% %x'.format([self.s, self.n, 2.25, 255]) == 'Héllo, world has 7, 2.2% ff'
'%s %s %s'.format([self.names, {'a': 1}, true]) == '["a", "b", "a"] {"a":1} true'
strings.quote('a"\n') == '"a\\"\\n"'
self.s.matches('^H\\pL+,') && matches(self.s, 'w.r') && !'a\n'.matches('^a$')
'a1b22'.find('[0-9]+') == '1' && 'a1b22'.findAll('[0-9]+') == ['1', '22'] && 'a1b2'.findAll('[0-9]', 1) == ['1']
int('-12') == -12 && int(2.9) == 2 && uint(3) == 3u && double('1.5') == 1.5 && bool('true')
string(1) == '1' && string(true) == 'true' && string(2.5) == '2.5' && string(b'x') == 'x' && string(2.0) == '2'
string(1000000.0) == '1e+06' && string(0.00001) == '1e-05'
self.wait == duration('90m') && self.wait.getMinutes() == 90 && string(self.wait) == '5400s'
self.at - self.day > duration('4h') && self.at + self.wait == timestamp('2030-02-03T05:35:06Z')
self.at.getFullYear() == 2030 && self.at.getMonth() == 1 && self.at.getDayOfWeek() == 0
self.at.getHours('+02:00') == 6 && self.at.getDate('America/New_York') == 2 && self.at.getDayOfYear() == 33
string(self.at) == '2030-02-03T04:05:06Z' && int(timestamp(5)) == 5 && self.data == b'abc'
isIP('10.0.0.1') && isIP('::1') && !isIP('010.0.0.1') && !isIP('::ffff:1.2.3.4') && !isIP('fe80::1%eth0')
ip('10.0.0.1').family() == 4 && ip('10.0.0.1').isGlobalUnicast() && !ip('255.255.255.255').isGlobalUnicast()
ip('::1').isLoopback() && ip('::').isUnspecified() && ip('169.254.1.1').isLinkLocalUnicast()
ip('224.0.0.1').isLinkLocalMulticast() && ip('ff02::1').isLinkLocalMulticast() && !ip.isCanonical('2001:DB8::1')
string(ip('2001:DB8::1')) == '2001:db8::1' && ip('::1') == ip('0::1')
isCIDR('10.0.0.1/8') && !isCIDR('10.0.0.0') && !isCIDR('10.0.0.0/33') && !isCIDR('10.0.0.0/08')
cidr('10.0.0.0/8').containsIP('10.1.2.3') && !cidr('10.0.0.0/8').containsIP(ip('::1'))
cidr('10.0.0.0/8').containsCIDR('10.1.0.0/16') && !cidr('10.0.0.0/16').containsCIDR(cidr('10.0.0.0/8'))
cidr('10.1.2.3/8').masked() == cidr('10.0.0.0/8') && cidr('10.1.2.3/8').ip() == ip('10.1.2.3')
!(cidr('1.2.3.4/8') == cidr('1.0.0.0/8')) && cidr('::/0').prefixLength() == 0 && string(cidr('::1/64')) == '::1/64'
isURL('https://a.test:80/x') && isURL('/path') && !isURL('a.test') && !isURL('https://a:b:c') && !isURL('')
url('https://u:p@A.test:80/a b?k=1&k=2').getHost() == 'A.test:80' && url('https://[::1]/').getHostname() == '::1'
url('https://a.test:80/a b').getEscapedPath() == '/a%20b' && url('https://a.test:80').getPort() == '80'
url('https://a.test?k=1&k=2&e').getQuery() == {'k': ['1', '2'], 'e': ['']} && url('/a').getScheme() == ''
isQuantity('1.5Gi') && isQuantity('1e3') && !isQuantity('1K') && !isQuantity('')
quantity('1Gi').isGreaterThan(quantity('1G')) && quantity('500m').compareTo(quantity('0.5')) == 0
quantity('50k').add(20).sub(quantity('1k')).asInteger() == 49020 && !quantity('500m').isInteger()
quantity('1k') == quantity('1000') && quantity('500m').asApproximateFloat() == 0.5 && sign(quantity('-1')) == -1
isSemver('1.2.3-a+b') && !isSemver('v1.2.3') && isSemver('v1.02', true) && !isSemver('1.2')
semver('1.2.3').isLessThan(semver('1.10.0')) && semver('v1.34', true).minor() == 34
semver('1.0.0-rc.1').compareTo(semver('1.0.0')) == -1 && semver('1.0.0') == semver('1.0.0')
!format.dns1123Label().validate('a-b').hasValue() && format.dns1123Label().validate('A').hasValue()
!format.dns1123SubdomainPrefix().validate('a.b-').hasValue() && format.dns1035Label().validate('1a').hasValue()
!format.named('qualifiedName').value().validate('a.test/B').hasValue() && !format.named('none').hasValue()
format.labelValue().validate('-').value().size() > 0 && format.uuid().validate('x').hasValue()
self.disks[0] != self.disks[1] && [1, 2,] == [1, 2] && {'a': [1]} == {'a': [1]} && dyn(1) == 1.0
self.many.all(x, x > 0) // A comment.
"""
RECENT_RULES = """
self.ints.sort() == [1, 2, 3] && self.ints.reverse() == [2, 1, 3] && self.names.distinct() == ['a', 'b']
self.ints.slice(1, 2) == [1] && [[1], [2]].flatten() == [1, 2] && lists.range(2) == [0, 1]
self.ints.sortBy(x, -x) == [3, 2, 1] && self.ints + [4] == [3, 1, 2, 4]
""".strip().splitlines()
"""These hold too, but an API server allows them only from v1.35 on."""
_IS_FALSE = """
self.n == 8
self.names.all(a, self.names.exists_one(b, a == b))
self.port == 80
has(self.absent) && self.absent == ''
"""
_FAILS = """
self.absent == 'x'
self.tags['z'] == ''
self.ints[3] == 0
self.n / (self.n - 7) == 0
9223372036854775807 + self.n > 0
0u - uint(self.n) > 0u
self.disks.all(d, d.size > 0)
self.port > 5
int(self.s) == 0
self.s.substring(99) == ''
self.?absent.value() == ''
ip(self.s).family() == 4
cidr('10.0.0.0/8').containsCIDR(self.s)
quantity('500m').asInteger() == 0
semver(self.s).major() == 1
self.ints.filter(x, x > 9).min() == 0
self.s.matches(self.names[0] + '(')
"""
_IS_REFUSED = r"""
self.misspelt == 1
has(self.misspelt)
self.disks.all(d, d.sise > 0)
self.n == 'seven'
self.n == 7.0
self.n + self.d > 0
self.s == null
self.n
self.s.size
self.n.startsWith('a')
self.s.reverse() == ''
other == 1
unknown(self.s)
self.n ==
(self.b
self.s == 'open
self.s == '\d'
self.s.matches('(')
self.s.matches('(?=a)')
duration('soon') > self.wait
[1, 'a'].size() == 2
self.n.all(x, true)
self.ints.all(x, x)
self.ints.all(1, true)
has(self)
self.b ? 1 : 'a'
9223372036854775808 > 0
self.many.all(a, self.many.all(b, a <= b))
"""
RULES = {
    rule: verdict
    for verdict, listed in {"holds": _HOLDS, "false": _IS_FALSE, "fails": _FAILS, "refused": _IS_REFUSED}.items()
    for rule in listed.strip().splitlines()
}

UUID = "123e4567-e89b-42d3-a456-426614174000"
_FORMATS = {
    "ipv4": (["10.0.0.1", "010.0.0.1"], ["10.0.0", "::1", "10.0.0.256", "10.0.0.1\n", ""]),
    "ipv6": (["::1", "2001:DB8::1"], ["10.0.0.1", "fe80::1%eth0", ":::"]),
    "cidr": (["10.0.0.1/8", "fd00::/56"], ["10.0.0.0", "10.0.0.0/33", "10.0.0.0/255.0.0.0"]),
    "hostname": (["a", "a.example.test", "a-b", "é.test"], ["a_b", "-a", "a..test", "a." + "b" * 64, "node-a-1"]),
    "uri": (["https://a.test/b?c", "/a", "mailto:a@a.test"], ["a.test", "", "http://a b/"]),
    "email": (["a@a.test", "A B <a@a.test>"], ["a", "a@", "a b@a.test"]),
    "mac": (["00:1a:2B:3c:4d:5e", "001a.2b3c.4d5e"], ["00:1a:2b:3c:4d", "00:1a-2b:3c:4d:5e"]),
    "uuid": ([UUID, UUID.replace("-", "")], [UUID[1:]]),
    "uuid4": ([UUID.upper()], [UUID.replace("-4", "-3", 1)]),
    "date": (["2028-02-29"], ["2030-02-29", "20300101"]),
    "date-time": (["2030-01-01T00:00:00Z", "2030-01-01t00:00:00.5+01:00"], ["2030-01-01T24:00:00Z", "2030-01-01"]),
    "duration": (["1h30m", "3 days", "0"], ["soon", "5"]),
    "byte": (["YWJj", "YQ=="], ["YQ", "a b"]),
    "hexcolor": (["#fff", "A0B0C0"], ["#ffff"]),
    "rgbcolor": (["rgb(0, 128,255)"], ["rgb(0,0,256)"]),
    "isbn": (["0321751043", "978-0321751041"], ["0321751044"]),
    "creditcard": (["4111 1111 1111 1111"], ["4111 1111 1111 1112"]),
    "ssn": (["111-22-3333"], ["11-22-3333"]),
    "bsonobjectid": (["507f1f77bcf86cd799439011"], ["507f"]),
    "made-up": (["anything"], []),
}
_ONE_OF = {"properties": {"a": TEXT, "b": TEXT}, "oneOf": [{"required": ["a"]}, {"required": ["b"]}]}
_SCHEMAS = [
    *(({"type": "string", "format": name}, good, bad) for name, (good, bad) in _FORMATS.items()),
    ({"type": "string", "minLength": 1, "maxLength": 2}, ["éé"], ["", "abc", 1, True, [], {}]),
    ({"type": "string", "pattern": r"^\pL[[:digit:]]+$"}, ["é12"], ["a", "a1\n", "a٣"]),
    ({"type": "string", "pattern": "b"}, ["abc"], ["ac"]),
    ({"type": "integer", "minimum": 1, "maximum": 3, "exclusiveMaximum": True}, [1, 2], [0, 3, 1.5, "1", True]),
    ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, [0.5, 1], [0, "1"]),
    ({"type": "integer", "enum": [0, 1]}, [1], [2, True]),
    ({"type": "boolean"}, [False], [0, "true"]),
    ({"x-kubernetes-int-or-string": True}, [1, "a"], [True, 1.5, []]),
    ({"x-kubernetes-preserve-unknown-fields": True}, [1, {"a": {"b": [{"c": 1}]}}], []),
    ({"type": "array", "items": TEXT, "minItems": 1, "maxItems": 2}, [["a"]], [[], ["a"] * 3, [1], [None]]),
    ({"type": "object", "properties": {"a": TEXT}, "required": ["a"]}, [{"a": ""}], [{}, {"a": "", "b": ""}]),
    ({"type": "object"}, [{}], [{"a": 1}]),
    ({"type": "object", "additionalProperties": TEXT, "maxProperties": 1}, [{"a": ""}], [{"a": 1}, {"a": "", "b": ""}]),
    ({"type": "object", **_ONE_OF}, [{"a": ""}], [{}, {"a": "", "b": ""}]),
    ({"type": "string", "anyOf": [{"format": "ipv4"}, {"format": "cidr"}]}, ["10.0.0.0/8"], ["a"]),
    ({"type": "string", "allOf": [{"minLength": 2}], "not": {"enum": ["no"]}}, ["ok"], ["no", "a"]),
]
VALUES = [
    (schema, value, fits)
    for schema, *both in _SCHEMAS
    for fits, each in zip((True, False), both, strict=True)
    for value in each
]
RECENT_VALUES = [
    ({"type": "string", "format": "k8s-short-name"}, "a-1", True),
    ({"type": "string", "format": "k8s-short-name"}, "a.b", False),
    ({"type": "string", "format": "k8s-long-name"}, "a..b", False),
    ({"type": "integer", "format": "int32"}, 2**31 - 1, True),
    ({"type": "integer", "format": "int32"}, 2**31, False),
    ({"type": "array", "items": {"type": "integer"}, "uniqueItems": True}, [1, 2], True),
    ({"type": "array", "items": {"type": "integer"}, "uniqueItems": True}, [1, 1], False),
]
"""A class can have these schemas, but a CRD cannot, or only on a later API server."""
