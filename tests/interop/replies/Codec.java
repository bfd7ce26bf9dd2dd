import com.fasterxml.jackson.annotation.JsonAutoDetect.Visibility;
import com.fasterxml.jackson.annotation.PropertyAccessor;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.databind.DeserializationContext;
import com.fasterxml.jackson.databind.JsonDeserializer;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.JsonSerializer;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.SerializerProvider;
import com.fasterxml.jackson.databind.introspect.AnnotatedMember;
import com.fasterxml.jackson.databind.introspect.NopAnnotationIntrospector;
import com.fasterxml.jackson.databind.module.SimpleModule;
import com.fasterxml.jackson.databind.ser.std.ToStringSerializer;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.errors.UnsupportedVersionException;
import org.apache.kafka.common.message.ApiMessageType;
import org.apache.kafka.common.message.RequestHeaderData;
import org.apache.kafka.common.protocol.ApiMessage;
import org.apache.kafka.common.protocol.ByteBufferAccessor;
import org.apache.kafka.common.record.internal.BaseRecords;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.requests.RequestUtils;
import org.apache.kafka.common.requests.ResponseHeader;
import org.apache.kafka.common.utils.Utils;

/**
 * Kafka's own message classes as a filter, one JSON line in and one out. A line with a "body" is
 * encoded as a request; a line with a "frame" is decoded as a reply. Bytes are in base64.
 */
public final class Codec {
    private static final ObjectMapper JSON = mapper();

    private Codec() {}

    public static void main(String[] args) throws IOException {
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = lines.readLine(); line != null; line = lines.readLine()) {
            System.out.write(JSON.writeValueAsBytes(answer(JSON.readTree(line))));
            System.out.println();
        }
    }

    private static Map<String, Object> answer(JsonNode job) {
        try {
            var api = ApiMessageType.valueOf(job.get("api").asText());
            short version = job.get("version").shortValue();
            return job.has("body") ? encode(api, version, job) : decode(api, version, job);
        } catch (UnsupportedVersionException e) {
            return Map.of("inexpressible", e.toString());
        } catch (IOException | RuntimeException e) {
            return Map.of("error", e.toString());
        }
    }

    private static Map<String, Object> encode(ApiMessageType api, short version, JsonNode job)
            throws IOException {
        var header = new RequestHeaderData()
                .setRequestApiKey(api.apiKey())
                .setRequestApiVersion(version)
                .setCorrelationId(job.get("correlationId").intValue())
                .setClientId("interop");
        ApiMessage body = JSON.treeToValue(job.get("body"), api.newRequest().getClass());
        var frame = RequestUtils.serialize(header, api.requestHeaderVersion(version), body, version);
        return Map.of("frame", Utils.toArray(frame));
    }

    private static Map<String, Object> decode(ApiMessageType api, short version, JsonNode job)
            throws IOException {
        var frame = ByteBuffer.wrap(job.get("frame").binaryValue());
        var header = ResponseHeader.parse(frame, api.responseHeaderVersion(version));
        ApiMessage body = api.newResponse();
        body.read(new ByteBufferAccessor(frame), version);
        if (frame.hasRemaining()) {
            throw new IOException(frame.remaining() + " bytes follow the reply");
        }
        return Map.of("correlationId", header.correlationId(), "body", body);
    }

    /** Maps the generated classes by their fields, so that a field left out keeps its default. */
    private static ObjectMapper mapper() {
        var module = new SimpleModule()
                .addSerializer(Uuid.class, ToStringSerializer.instance)
                .addDeserializer(Uuid.class, new UuidReader())
                .addSerializer(MemoryRecords.class, new RecordsWriter())
                .addDeserializer(BaseRecords.class, new RecordsReader());
        return new ObjectMapper()
                .setVisibility(PropertyAccessor.ALL, Visibility.NONE)
                .setVisibility(PropertyAccessor.FIELD, Visibility.ANY)
                .setAnnotationIntrospector(new SchemaFieldsOnly())
                .registerModule(module);
    }

    private static final class SchemaFieldsOnly extends NopAnnotationIntrospector {
        private static final long serialVersionUID = 1;

        @Override
        public boolean hasIgnoreMarker(AnnotatedMember member) {
            return Set.of("next", "prev", "_unknownTaggedFields").contains(member.getName());
        }
    }

    private static final class UuidReader extends JsonDeserializer<Uuid> {
        @Override
        public Uuid deserialize(JsonParser in, DeserializationContext context) throws IOException {
            return Uuid.fromString(in.getText());
        }
    }

    private static final class RecordsReader extends JsonDeserializer<BaseRecords> {
        @Override
        public BaseRecords deserialize(JsonParser in, DeserializationContext context)
                throws IOException {
            return MemoryRecords.readableRecords(ByteBuffer.wrap(in.getBinaryValue()));
        }
    }

    private static final class RecordsWriter extends JsonSerializer<MemoryRecords> {
        @Override
        public void serialize(MemoryRecords records, JsonGenerator out, SerializerProvider provider)
                throws IOException {
            out.writeBinary(Utils.toArray(records.buffer()));
        }
    }
}
