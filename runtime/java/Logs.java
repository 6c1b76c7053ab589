package squall.host;

import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.io.UnsupportedEncodingException;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.logging.log4j.Level;
import org.apache.logging.log4j.Marker;
import org.apache.logging.log4j.message.MessageFactory;
import org.apache.logging.log4j.simple.SimpleLogger;
import org.apache.logging.log4j.simple.SimpleLoggerContext;
import org.apache.logging.log4j.spi.ExtendedLogger;
import org.apache.logging.log4j.spi.LoggerContext;
import org.apache.logging.log4j.spi.LoggerContextFactory;
import org.apache.logging.log4j.util.PropertiesUtil;

/**
 * Sends what is logged or printed to the log of the task whose thread it came from.
 *
 * <p>Storm's jars lead SLF4J and Log4j 1 to the Log4j 2 API, and this class implements that API.
 * Log4j's own implementation would add most of a second to each start.
 */
public final class Logs implements LoggerContextFactory {
    private static final String ROOT = "ROOT";
    private static final Map<String, Logger> LOGGERS = new ConcurrentHashMap<>();
    private static volatile Channel channel;
    /** By component, Java package or class, or ROOT. */
    private static volatile Map<String, String> levels = Collections.emptyMap();

    private final LoggerContext context = new SimpleLoggerContext() {
        @Override
        public ExtendedLogger getLogger(String name, MessageFactory factory) {
            return LOGGERS.computeIfAbsent(name, Logger::new);
        }
    };

    /** Log4j calls this, when `log4j2.loggerContextFactory` names the class. */
    public Logs() {}

    static void sendTo(Channel destination) throws UnsupportedEncodingException {
        channel = destination;
        System.setOut(new PrintStream(new Printed("stdout"), true, "UTF-8"));
        System.setErr(new PrintStream(new Printed("stderr"), true, "UTF-8"));
    }

    static void setLevels(Map<String, String> chosen) {
        levels = chosen;
        LOGGERS.values().forEach(Logger::updateLevel);
    }

    private static void note(String kind, String text) {
        Task task = Task.CURRENT.get();
        channel.note(task == null ? 0 : task.id, kind, text);
    }

    static String stackTrace(Throwable error) {
        StringWriter text = new StringWriter();
        error.printStackTrace(new PrintWriter(text));
        return text.toString().trim();
    }

    static String stackOf(Thread thread) {
        StringBuilder text = new StringBuilder();
        for (StackTraceElement frame : thread.getStackTrace()) {
            text.append("\n\tat ").append(frame);
        }
        return text.toString();
    }

    private static final class Printed extends ByteArrayOutputStream {
        private static final int LONGEST_LINE = 1 << 16;
        private final String kind;

        Printed(String kind) {
            this.kind = kind;
        }

        @Override
        public synchronized void flush() {
            boolean endsLine = count > 0 && buf[count - 1] == '\n';
            if (endsLine || count >= LONGEST_LINE) {
                note(kind, new String(buf, 0, endsLine ? count - 1 : count, StandardCharsets.UTF_8));
                reset();
            }
        }
    }

    private static final class Logger extends SimpleLogger {
        private static final long serialVersionUID = 1;

        Logger(String name) {
            super(name, Level.INFO, false, false, false, false, null, null, PropertiesUtil.getProperties(), System.err);
            updateLevel();
        }

        /** The level for the most specific of this logger's package or class, the component, and ROOT. */
        private Level levelFor(String component) {
            Map<String, String> chosen = levels;
            String name = getName();
            while (!chosen.isEmpty() && !name.isEmpty() && !chosen.containsKey(name)) {
                name = name.substring(0, Math.max(0, name.lastIndexOf('.')));
            }
            String otherwise = chosen.getOrDefault(component, chosen.get(ROOT));
            return Level.toLevel(chosen.getOrDefault(name, otherwise), Level.INFO);
        }

        /** Enables whatever any component may want. `logMessage` then decides for the one that logs. */
        void updateLevel() {
            Level most = levelFor(ROOT);
            for (String component : levels.keySet()) {
                boolean isWider = Host.isComponent(component) && levelFor(component).intLevel() > most.intLevel();
                most = isWider ? levelFor(component) : most;
            }
            setLevel(most);
        }

        @Override
        public void logMessage(
            String caller, Level level, Marker marker, org.apache.logging.log4j.message.Message message,
            Throwable error) {
            Task task = Task.CURRENT.get();
            if (level.intLevel() <= levelFor(task == null ? ROOT : task.component).intLevel()) {
                Throwable cause = error == null ? message.getThrowable() : error;
                String text = getName() + ": " + message.getFormattedMessage();
                note(level.getStandardLevel().name(), cause == null ? text : text + "\n" + stackTrace(cause));
            }
        }
    }

    @Override
    public LoggerContext getContext(String caller, ClassLoader loader, Object external, boolean isCurrent) {
        return context;
    }

    @Override
    public LoggerContext getContext(
        String caller, ClassLoader loader, Object external, boolean isCurrent, URI conf, String name) {
        return context;
    }

    @Override
    public void removeContext(LoggerContext removed) {}
}
