import { expect, test } from "vitest";
import { greet } from "../dist/greet.js";

test("greets", () => expect(greet("ada")).toBe("Hello, Ada"));
