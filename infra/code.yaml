AWSTemplateFormatVersion: "2010-09-09"
Description: The bucket that holds the code of Mayflow's functions.

# CloudFormation gives it a name that nobody could have taken first, in the functions' own region.
Resources:
  Bucket:
    Type: AWS::S3::Bucket
    Properties:
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true

Outputs:
  CodeBucket: {Value: !Ref Bucket}
