import { expect, test } from "vitest";
import { meet } from "../index.js";

test("both greet", () => expect(meet("Ada")).toEqual(["Hello, Ada", "Hello, Ada"]));
