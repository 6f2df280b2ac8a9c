AWSTemplateFormatVersion: "2010-09-09"
Description: A VPC for Mayflow's functions, the endpoints that they need, and one small NATS server. Its outputs are parameters of mayflow.yaml.

Parameters:
  NatsImage: {Type: String, Default: "nats:2.11-alpine", Description: An image that has nats-server and a shell}

# One zone is enough: nothing on NATS needs to survive, and each further zone doubles the cost of the endpoints.
Resources:
  Vpc:
    Type: AWS::EC2::VPC
    Properties: {CidrBlock: 10.42.0.0/16, EnableDnsHostnames: true, EnableDnsSupport: true}

  PrivateSubnet:
    Type: AWS::EC2::Subnet
    Properties: {VpcId: !Ref Vpc, CidrBlock: 10.42.0.0/20, AvailabilityZone: !Select [0, !GetAZs ""]}

  PrivateRoutes:
    Type: AWS::EC2::RouteTable
    Properties: {VpcId: !Ref Vpc}

  PrivateRouting:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties: {SubnetId: !Ref PrivateSubnet, RouteTableId: !Ref PrivateRoutes}

  # Only NATS is here, so that it can pull its image with no NAT gateway. Nothing outside may connect to it.
  PublicSubnet:
    Type: AWS::EC2::Subnet
    Properties: {VpcId: !Ref Vpc, CidrBlock: 10.42.16.0/24, AvailabilityZone: !Select [0, !GetAZs ""]}

  Gateway:
    Type: AWS::EC2::InternetGateway

  GatewayAttachment:
    Type: AWS::EC2::VPCGatewayAttachment
    Properties: {VpcId: !Ref Vpc, InternetGatewayId: !Ref Gateway}

  PublicRoutes:
    Type: AWS::EC2::RouteTable
    Properties: {VpcId: !Ref Vpc}

  PublicRoute:
    Type: AWS::EC2::Route
    DependsOn: GatewayAttachment
    Properties: {RouteTableId: !Ref PublicRoutes, DestinationCidrBlock: 0.0.0.0/0, GatewayId: !Ref Gateway}

  PublicRouting:
    Type: AWS::EC2::SubnetRouteTableAssociation
    Properties: {SubnetId: !Ref PublicSubnet, RouteTableId: !Ref PublicRoutes}

  FunctionGroup:
    Type: AWS::EC2::SecurityGroup
    Properties: {VpcId: !Ref Vpc, GroupDescription: Mayflow functions}

  ServiceGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      VpcId: !Ref Vpc
      GroupDescription: NATS and the endpoints
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 4222, ToPort: 4222, SourceSecurityGroupId: !Ref FunctionGroup}
        # NATS reads its secret through an endpoint too.
        - {IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: !GetAtt Vpc.CidrBlock}

  S3Endpoint:
    Type: AWS::EC2::VPCEndpoint
    Properties: {VpcId: !Ref Vpc, ServiceName: !Sub "com.amazonaws.${AWS::Region}.s3", RouteTableIds: [!Ref PrivateRoutes]}

  LambdaEndpoint:
    Type: AWS::EC2::VPCEndpoint
    Properties:
      VpcId: !Ref Vpc
      ServiceName: !Sub com.amazonaws.${AWS::Region}.lambda
      VpcEndpointType: Interface
      PrivateDnsEnabled: true
      SubnetIds: [!Ref PrivateSubnet]
      SecurityGroupIds: [!Ref ServiceGroup]

  StsEndpoint:
    Type: AWS::EC2::VPCEndpoint
    Properties:
      VpcId: !Ref Vpc
      ServiceName: !Sub com.amazonaws.${AWS::Region}.sts
      VpcEndpointType: Interface
      PrivateDnsEnabled: true
      SubnetIds: [!Ref PrivateSubnet]
      SecurityGroupIds: [!Ref ServiceGroup]

  SecretsEndpoint:
    Type: AWS::EC2::VPCEndpoint
    Properties:
      VpcId: !Ref Vpc
      ServiceName: !Sub com.amazonaws.${AWS::Region}.secretsmanager
      VpcEndpointType: Interface
      PrivateDnsEnabled: true
      SubnetIds: [!Ref PrivateSubnet]
      SecurityGroupIds: [!Ref ServiceGroup]

  NatsSecret:
    Type: AWS::SecretsManager::Secret
    Properties:
      GenerateSecretString: {SecretStringTemplate: "{}", GenerateStringKey: token, PasswordLength: 48, ExcludePunctuation: true}

  Namespace:
    Type: AWS::ServiceDiscovery::PrivateDnsNamespace
    Properties: {Name: mayflow.internal, Vpc: !Ref Vpc}

  NatsName:
    Type: AWS::ServiceDiscovery::Service
    Properties: {Name: nats, NamespaceId: !Ref Namespace, DnsConfig: {DnsRecords: [{Type: A, TTL: 10}]}}

  Cluster:
    Type: AWS::ECS::Cluster

  NatsLogs:
    Type: AWS::Logs::LogGroup
    Properties: {RetentionInDays: 14}

  NatsRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: ecs-tasks.amazonaws.com}
      Policies:
        - PolicyName: nats
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [secretsmanager:GetSecretValue]
                Resource: !Ref NatsSecret
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt NatsLogs.Arn

  NatsTask:
    Type: AWS::ECS::TaskDefinition
    Properties:
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      Cpu: "256"
      Memory: "512"
      ExecutionRoleArn: !GetAtt NatsRole.Arn
      ContainerDefinitions:
        - Name: nats
          Image: !Ref NatsImage
          User: "65534"
          EntryPoint: [sh, -c, exec nats-server --auth "$TOKEN"]
          Secrets: [{Name: TOKEN, ValueFrom: !Sub "${NatsSecret}:token::"}]
          LogConfiguration:
            LogDriver: awslogs
            Options: {awslogs-group: !Ref NatsLogs, awslogs-region: !Ref AWS::Region, awslogs-stream-prefix: nats}

  Nats:
    Type: AWS::ECS::Service
    DependsOn: [PublicRoute, PublicRouting, SecretsEndpoint]
    Properties:
      Cluster: !Ref Cluster
      TaskDefinition: !Ref NatsTask
      LaunchType: FARGATE
      DesiredCount: 1
      # Two servers that are not clustered would split the functions between them.
      DeploymentConfiguration: {MinimumHealthyPercent: 0, MaximumPercent: 100}
      AvailabilityZoneRebalancing: DISABLED
      ServiceRegistries: [{RegistryArn: !GetAtt NatsName.Arn}]
      NetworkConfiguration:
        AwsvpcConfiguration: {Subnets: [!Ref PublicSubnet], SecurityGroups: [!Ref ServiceGroup], AssignPublicIp: ENABLED}

Outputs:
  NatsUrl: {Value: "nats://nats.mayflow.internal:4222"}
  NatsSecretArn: {Value: !Ref NatsSecret}
  SubnetIds: {Value: !Ref PrivateSubnet}
  SecurityGroupIds: {Value: !Ref FunctionGroup}
