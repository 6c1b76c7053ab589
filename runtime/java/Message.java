package squall.host;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** A decoded struct from the worker. multilang/java/messages.py describes the fields. */
final class Message {
    private final Map<?, ?> fields;

    Message(Object decoded) {
        fields = (Map<?, ?>) decoded;
    }

    @SuppressWarnings("unchecked")
    static <T> T cast(Object value) {
        return (T) value;
    }

    static List<Integer> integers(Object decoded) {
        List<Integer> numbers = new ArrayList<>();
        for (Object each : (List<?>) decoded) {
            numbers.add(((Number) each).intValue());
        }
        return numbers;
    }

    boolean is(String type) {
        return type.equals(fields.get("type"));
    }

    <T> T get(String name) {
        return cast(fields.get(name));
    }

    String text(String name) {
        return (String) fields.get(name);
    }

    boolean flag(String name) {
        return Boolean.TRUE.equals(fields.get(name));
    }

    Number number(String name) {
        return (Number) fields.get(name);
    }

    List<Message> messages(String name) {
        List<Message> messages = new ArrayList<>();
        for (Object each : (List<?>) fields.get(name)) {
            messages.add(new Message(each));
        }
        return messages;
    }
}
