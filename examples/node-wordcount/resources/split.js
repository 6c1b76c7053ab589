// Emits each word of a sentence.
const { bolt } = require("./multilang");

bolt(([sentence], emit) => sentence.split(" ").forEach((word) => emit([word])));
