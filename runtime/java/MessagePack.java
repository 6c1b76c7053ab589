package squall.host;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/**
 * The part of MessagePack that the worker's messages use.
 *
 * <p>Every integer is read as a Long. A Long is written as unsigned, because edge ids use all 64
 * bits, and an Integer as signed.
 */
final class MessagePack {
    private ByteBuffer out = ByteBuffer.allocate(512);

    private MessagePack() {}

    /** The message, after its length in four bytes. */
    static byte[] frame(Object message) {
        MessagePack writer = new MessagePack();
        writer.out.putInt(0);
        writer.write(message);
        int size = writer.out.position();
        return Arrays.copyOf(writer.out.putInt(0, size - 4).array(), size);
    }

    private ByteBuffer begin(int type, int size) {
        if (out.remaining() <= size) {
            ByteBuffer wider = ByteBuffer.allocate(Math.max(2 * out.capacity(), out.position() + size + 64));
            out = wider.put(out.array(), 0, out.position());
        }
        return out.put((byte) type);
    }

    private void write(Object value) {
        if (value instanceof Long) {
            begin(0xcf, 8).putLong((Long) value);
        } else if (value instanceof Integer) {
            begin(0xd2, 4).putInt((Integer) value);
        } else if (value instanceof long[]) {
            begin(0xdd, 4).putInt(((long[]) value).length);
            for (long each : (long[]) value) {
                begin(0xcf, 8).putLong(each);
            }
        } else if (value instanceof Double) {
            begin(0xcb, 8).putDouble((Double) value);
        } else if (value instanceof Boolean) {
            begin((Boolean) value ? 0xc3 : 0xc2, 0);
        } else if (value instanceof String) {
            byte[] text = ((String) value).getBytes(UTF_8);
            begin(0xdb, 4 + text.length).putInt(text.length).put(text);
        } else if (value instanceof byte[]) {
            byte[] data = (byte[]) value;
            begin(0xc6, 4 + data.length).putInt(data.length).put(data);
        } else if (value instanceof Map) {
            begin(0xdf, 4).putInt(((Map<?, ?>) value).size());
            for (Map.Entry<?, ?> entry : ((Map<?, ?>) value).entrySet()) {
                write(entry.getKey());
                write(entry.getValue());
            }
        } else {
            begin(0xdd, 4).putInt(((Collection<?>) value).size());
            for (Object each : (Collection<?>) value) {
                write(each);
            }
        }
    }

    static Object read(ByteBuffer in) {
        int type = in.get() & 0xff;
        if (type < 0x80 || type >= 0xe0) {
            return (long) (byte) type;
        } else if (type < 0xc0) {
            return type < 0x90 ? map(in, type & 15) : type < 0xa0 ? list(in, type & 15) : text(in, type & 31);
        }
        switch (type) {
            case 0xc0: return null;
            case 0xc2: case 0xc3: return type == 0xc3;
            case 0xc4: case 0xc5: case 0xc6: return bytes(in, (int) unsigned(in, type - 0xc4));
            case 0xcb: return in.getDouble();
            case 0xcc: case 0xcd: case 0xce: case 0xcf: return unsigned(in, type - 0xcc);
            case 0xd0: return (long) in.get();
            case 0xd1: return (long) in.getShort();
            case 0xd2: return (long) in.getInt();
            case 0xd3: return in.getLong();
            case 0xd9: case 0xda: case 0xdb: return text(in, (int) unsigned(in, type - 0xd9));
            case 0xdc: case 0xdd: return list(in, (int) unsigned(in, type - 0xdb));
            case 0xde: case 0xdf: return map(in, (int) unsigned(in, type - 0xdd));
            default: throw new IllegalArgumentException("unknown MessagePack type " + type);
        }
    }

    /** Reads a number of 2^scale bytes. */
    private static long unsigned(ByteBuffer in, int scale) {
        switch (scale) {
            case 0: return in.get() & 0xffL;
            case 1: return in.getShort() & 0xffffL;
            case 2: return in.getInt() & 0xffffffffL;
            default: return in.getLong();
        }
    }

    private static byte[] bytes(ByteBuffer in, int size) {
        byte[] data = new byte[size];
        in.get(data);
        return data;
    }

    private static String text(ByteBuffer in, int size) {
        return new String(bytes(in, size), UTF_8);
    }

    private static List<Object> list(ByteBuffer in, int size) {
        List<Object> items = new ArrayList<>(size);
        while (items.size() < size) {
            items.add(read(in));
        }
        return items;
    }

    private static Map<Object, Object> map(ByteBuffer in, int size) {
        Map<Object, Object> entries = new LinkedHashMap<>();
        for (int i = 0; i < size; i++) {
            entries.put(read(in), read(in));
        }
        return entries;
    }
}
