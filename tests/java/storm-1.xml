<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds nothing: Maven copies these dependencies, for the tests of Storm's older client. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>squall</groupId>
  <artifactId>storm-1-peer</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.storm</groupId>
      <artifactId>storm-core</artifactId>
      <version>1.2.4</version>
      <exclusions>
        <!-- Only Storm's UI needs it, and Maven Central does not have it. -->
        <exclusion>
          <groupId>ring-cors</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
