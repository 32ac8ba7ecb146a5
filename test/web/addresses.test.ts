import * as fc from "fast-check";
import { expect, test } from "vitest";
import { blockReasonOf, isPublicAddress } from "../../src/web/addresses.ts";

test.each(
  `file:///etc/passwd ftp://example.com https://user:pw@example.com http://localhost http://LOCALHOST. http://a.localhost
  http://printer.local http://intranet http://db.internal http://0.0.0.0 http://127.1 http://0x7f000001 http://2130706433
  http://169.254.1.1 http://100.64.0.1 http://198.18.0.1 http://224.0.0.1 http://255.255.255.255 http://[::1] http://[::]
  http://[::ffff:10.0.0.1] http://[::10.0.0.1] http://[64:ff9b::a00:1] http://[2002:a00:1::] http://[fe80::1] http://[fd00::1]`.split(
    /\s+/,
  ),
)("%s is refused", (url) => {
  expect(blockReasonOf(new URL(url))).toBeTypeOf("string");
});

test.each([
  "https://example.com./a@b",
  "http://8.8.8.8:8080",
  "https://[2606:4700::1111]",
  "https://local.example.com",
])("%s is allowed", (url) => {
  expect(blockReasonOf(new URL(url))).toBeUndefined();
});

test("no address of a private range is public, however it is written", async () => {
  const byte = fc.nat(255);
  const start = fc.oneof(
    fc.tuple(fc.constantFrom(10, 127, 0), byte),
    fc.tuple(fc.constant(172), fc.integer({ min: 16, max: 31 })),
    fc.constantFrom([192, 168], [169, 254]),
  );
  await fc.assert(
    fc.property(start, byte, byte, ([a, b], c, d) => {
      const dotted = [a, b, c, d].join(".");
      expect([dotted, `::ffff:${dotted}`].filter(isPublicAddress)).toEqual([]);
      expect(blockReasonOf(new URL(`http://${((a * 256 + b) * 256 + c) * 256 + d}`))).toContain("private");
    }),
  );
});
