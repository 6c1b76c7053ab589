package squall.host;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.lang.reflect.Array;
import java.lang.reflect.Method;
import java.math.BigDecimal;
import java.math.MathContext;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.zip.CRC32;
import org.apache.storm.utils.Utils;

/** Tuple values for and from other languages, converted as Storm's ShellBolt converts them. */
final class Json {
    /** From 2.6 on, Storm writes any other object as a bean. Before that it wrote invalid JSON. */
    private static final Method WRITE_BEAN = beanWriter();

    private final StringBuilder out = new StringBuilder(64);
    /** Whether the text must equal what Python writes for the same values. */
    private final boolean isCanonical;

    private Json(boolean isCanonical) {
        this.isCanonical = isCanonical;
    }

    private static Method beanWriter() {
        try {
            Class<?> writer = Class.forName("org.apache.storm.shade.net.minidev.json.JSONValue");
            return writer.getMethod("toJSONString", Object.class);
        } catch (ReflectiveOperationException absent) {
            return null;
        }
    }

    /** Storm's own parser decides whether a number is an Integer or a Long, which differs by version. */
    static Object parse(String text) {
        return plain(Utils.parseJson("{\"v\":" + text + "}").get("v"));
    }

    /** Kryo does not know the parser's own lists and maps, so a task could not pass them on to another worker. */
    private static Object plain(Object value) {
        if (value instanceof List) {
            List<Object> items = new ArrayList<>((List<?>) value);
            items.replaceAll(Json::plain);
            return items;
        } else if (value instanceof Map) {
            Map<Object, Object> entries = new HashMap<>((Map<?, ?>) value);
            entries.replaceAll((key, each) -> plain(each));
            return entries;
        }
        return value;
    }

    static byte[] encode(Object value) {
        return new Json(false).write(value).toString().getBytes(UTF_8);
    }

    /** For taps and metrics. Watching a task must not crash it, whatever its values are. */
    static byte[] forDisplay(Object value) {
        try {
            return encode(value);
        } catch (RuntimeException | StackOverflowError error) {
            return encode("(" + error + ")");
        }
    }

    /** The same as `stable_hash` in stream/values.py. */
    static long stableHash(List<Object> key) {
        CRC32 crc = new CRC32();
        byte[] text = new Json(true).write(key).toString().getBytes(UTF_8);
        crc.update(text, 0, text.length);
        return crc.getValue() * 0x9E3779B1L >>> 24;
    }

    private StringBuilder write(Object value) {
        if (value instanceof String) {
            return quote((String) value);
        } else if (value instanceof Double || value instanceof Float) {
            double number = Double.parseDouble(value.toString());
            return out.append(!Double.isFinite(number) ? "null" : isCanonical ? canonical(number) : value);
        } else if (value == null || value instanceof Number || value instanceof Boolean) {
            return out.append(value);
        } else if (value instanceof Iterable) {
            int start = out.append('[').length();
            for (Object each : (Iterable<?>) value) {
                separate(start).write(each);
            }
            return out.append(']');
        } else if (value instanceof Map) {
            return writeMap((Map<?, ?>) value);
        } else if (value.getClass().isArray()) {
            List<Object> items = new ArrayList<>();
            for (int i = 0; i < Array.getLength(value); i++) {
                items.add(Array.get(value, i));
            }
            return write(items);
        } else if (WRITE_BEAN == null || value instanceof Character || value instanceof CharSequence) {
            return quote(value.toString());
        }
        try {
            return write(parse((String) WRITE_BEAN.invoke(null, value)));
        } catch (ReflectiveOperationException error) {
            throw new IllegalArgumentException("Cannot write a " + value.getClass().getName() + " as JSON", error);
        }
    }

    private Json separate(int start) {
        if (out.length() > start) {
            out.append(',');
        }
        return this;
    }

    private StringBuilder writeMap(Map<?, ?> map) {
        Map<String, Object> sorted = new TreeMap<>();
        if (isCanonical) {
            map.forEach((key, value) -> sorted.put(String.valueOf(key), value));
        }
        int start = out.append('{').length();
        for (Map.Entry<?, ?> entry : (isCanonical ? sorted : map).entrySet()) {
            separate(start).quote(String.valueOf(entry.getKey())).append(':');
            write(entry.getValue());
        }
        return out.append('}');
    }

    private StringBuilder quote(String text) {
        int copied = 0;
        out.append('"');
        for (int i = 0; i < text.length(); i++) {
            char c = text.charAt(i);
            if (c >= ' ' && c != '"' && c != '\\' && !Character.isSurrogate(c)) {
                continue;
            } else if (text.codePointAt(i) > 0xffff) {
                i++;
                continue;
            }
            int known = "\"\\\b\f\n\r\t".indexOf(c);
            out.append(text, copied, i).append('\\');
            out.append(known < 0 ? String.format("u%04x", (int) c) : "\"\\bfnrt".substring(known, known + 1));
            copied = i + 1;
        }
        return (copied == 0 ? out.append(text) : out.append(text, copied, text.length())).append('"');
    }

    /** The fewest digits that identify the number, in orjson's notation. */
    private static String canonical(double number) {
        if (number == 0) {
            return Double.toString(number);
        }
        BigDecimal exact = new BigDecimal(number);
        BigDecimal shortest = BigDecimal.ZERO;
        for (int digits = 1; shortest.doubleValue() != number; digits++) {
            shortest = exact.round(new MathContext(digits)).stripTrailingZeros();
        }
        int exponent = shortest.precision() - shortest.scale() - 1;
        if (exponent >= -5 && exponent < 16) {
            return shortest.toPlainString() + (shortest.scale() > 0 ? "" : ".0");
        }
        return shortest.scaleByPowerOfTen(-exponent).toPlainString() + (exponent < 0 ? "e" : "e+") + exponent;
    }
}
