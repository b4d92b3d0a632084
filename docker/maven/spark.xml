<!-- Spark's Kafka connector and its Avro functions, for the tests: `make jars` names the versions. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>streambnc</groupId>
  <artifactId>spark</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-sql-kafka-0-10_${scala}</artifactId>
      <version>${spark}</version>
      <exclusions>
        <!-- Large, and pyspark has it. -->
        <exclusion>
          <groupId>org.apache.hadoop</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.apache.spark</groupId>
      <artifactId>spark-avro_${scala}</artifactId>
      <version>${spark}</version>
    </dependency>
  </dependencies>
</project>
